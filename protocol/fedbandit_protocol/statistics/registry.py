"""Every statistic, by name. One that is listed here is learned, reported, saved, merged, exported and simulated."""

from ..experiment.spec import Spec
from .comparing.evidence import Evidence
from .comparing.gain import Gain
from .context.linear import Linear
from .forgetting.recent import Recent
from .metrics import Metrics
from .statistic import Statistic
from .tally import Tally

STATISTICS: dict[str, type[Statistic]] = {kind.name: kind for kind in (Tally, Evidence, Gain, Recent, Linear, Metrics)}

Statistics = dict[str, Statistic]


def needed_statistics(spec: Spec) -> dict[str, type[Statistic]]:
    return {name: kind for name, kind in STATISTICS.items() if kind.needed(spec)}
