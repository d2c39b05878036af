"""The metrics that have a `window` of their own. A decision is kept until the last of those has closed."""

import math
from collections.abc import Iterator

from fedbandit_protocol.experiment.spec import Spec

from .records import Record, Records


class MetricWindows:
    def __init__(self, spec: Spec) -> None:
        self._metrics = dict(sorted(spec.metrics.items()))
        self.seconds = {name: metric.window for name, metric in self._metrics.items() if metric.window is not None}
        self.first_open = dict.fromkeys(self.seconds, 0)
        """By metric, the number of the first decision whose window for it is open."""

    def awaits_more(self, records: Records) -> bool:
        """Whether any values count only once their windows close."""
        return any(
            self._metrics[name].default is not None and first < records.end for name, first in self.first_open.items()
        )

    def close_before(self, name: str, stop: int, records: Records) -> Iterator[tuple[int, Record, list[float]]]:
        """The decisions whose values count now, each with those of all metrics: NaN for the others."""
        start, default = self.first_open[name], self._metrics[name].default
        self.first_open[name] = max(start, stop)
        if default is not None:
            for number, record in enumerate(records.between(start, stop), start):
                value = (record.metrics or {}).get(name, default)
                yield number, record, [value if each == name else math.nan for each in self._metrics]
