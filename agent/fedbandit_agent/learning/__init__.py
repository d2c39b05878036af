"""From outcomes to statistics, and from those to a report: `Learner` and `Reporter`."""

from ..context.batches import VisitorBatches
from ..context.numbers import Numbers
from ..context.predictor import Predictor
from ..context.sums import FadingSums
from ..forgetting.growth import Growth
from ..forgetting.ladder import Ladder
from ..forgetting.level import SiteLevel
from ..forgetting.noise import NeighbourNoise
from ..forgetting.outages import Outages
from ..forgetting.surprises import Surprises
from ..privacy.batches import Batches
from ..privacy.epochs import Epochs
from ..site_statistic import SiteStatistic
from .resumptions import Resumptions

SITE_STATISTICS: tuple[type[SiteStatistic], ...] = (
    *(Batches, Epochs),
    *(Numbers, Predictor, VisitorBatches, FadingSums),
    *(Growth, Ladder, SiteLevel, NeighbourNoise, Outages, Surprises),
    Resumptions,
)
"""Those that stay at the site, in the order in which they advance. The protocol's registry has those that travel."""
