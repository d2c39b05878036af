"""From outcomes to statistics, and from those to a report: `Learner` and `Reporter`."""

from ..context.numbers import Numbers
from ..forgetting.forgetting import Forgetting
from ..forgetting.noise import NeighbourNoise
from ..privacy.batches import Batches
from ..privacy.epochs import Epochs
from ..site_statistic import SiteStatistic
from .resumptions import Resumptions

SITE_STATISTICS: tuple[type[SiteStatistic], ...] = (Batches, Epochs, Forgetting, Numbers, NeighbourNoise, Resumptions)
"""Those that stay at the site, in the order in which they advance. The protocol's registry has those that travel."""
