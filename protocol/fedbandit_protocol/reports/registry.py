"""Every statistic, by name. One that is listed here is learned, reported, saved, merged, exported and simulated."""

from ..context.category_evidence import CategoryEvidence
from ..context.linear import Linear
from ..experiment.spec import Spec
from ..statistics.delivery import Delivery
from ..statistics.evidence import Evidence
from ..statistics.gain import Gain
from ..statistics.metric_evidence import MetricEvidence
from ..statistics.metrics import Metrics
from ..statistics.offsets import Offsets
from ..statistics.shared_keys import SharedKeys
from ..statistics.statistic import Statistic
from ..statistics.tally import Tally
from ..statistics.zeros import Zeros

_KINDS = Tally, Evidence, Gain, Zeros, Delivery, SharedKeys, Offsets, Linear, Metrics, MetricEvidence, CategoryEvidence
STATISTICS: dict[str, type[Statistic]] = {kind.name: kind for kind in _KINDS}

Statistics = dict[str, Statistic]


def needed_statistics(spec: Spec) -> dict[str, type[Statistic]]:
    return {name: kind for name, kind in STATISTICS.items() if kind.needed(spec)}
