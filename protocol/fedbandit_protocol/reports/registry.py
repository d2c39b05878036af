"""Every statistic, by name. One that is listed here is learned, reported, saved, merged, exported and simulated."""

from ..context.linear import Linear
from ..experiment.spec import Spec
from ..forgetting.recent import Recent
from ..statistics.evidence import Evidence
from ..statistics.gain import Gain
from ..statistics.metrics import Metrics
from ..statistics.statistic import Statistic
from ..statistics.tally import Tally

STATISTICS: dict[str, type[Statistic]] = {kind.name: kind for kind in (Tally, Evidence, Gain, Recent, Linear, Metrics)}

Statistics = dict[str, Statistic]


def needed_statistics(spec: Spec) -> dict[str, type[Statistic]]:
    return {name: kind for name, kind in STATISTICS.items() if kind.needed(spec)}
