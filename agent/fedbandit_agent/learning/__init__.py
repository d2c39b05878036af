"""From outcomes to statistics, and from those to a report: `Learner` and `Reporter`."""

from ..context.number_limits import NumberLimits
from ..forgetting.forgetting import Forgetting
from ..forgetting.noise import NeighbourNoise
from ..privacy.batches import Batches
from ..site_statistic import SiteStatistic

SITE_STATISTICS: tuple[type[SiteStatistic], ...] = (Batches, Forgetting, NumberLimits, NeighbourNoise)
"""Those that stay at the site, in the order in which they advance. The protocol's registry has those that travel."""
