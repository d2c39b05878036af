"""What leaves a site. Real agents and the simulator make every report here, so `min_batch` and privacy apply to all."""

from typing import cast

import numpy as np

from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.registry import needed_statistics
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.statistic import Batching
from fedbandit_protocol.statistics.tally import Tally

from ..policies import Policy
from .learner import Learner


def disclose(learner: Learner, last: ReportArrays | None, min_batch: int) -> ReportArrays:
    """Each row's next report. An arm stays as it was in the `last` one until it has `min_batch` new rewards."""
    learner.advance()
    kept = learner.statistics | {Tally.name: learner.known_tally}
    statistics = {name: kept[name].reported() for name in needed_statistics(learner.spec)}
    decisions = learner.situation.decisions.copy("K")
    if min_batch == 1:
        return ReportArrays.of(statistics, learner.extras(learner.known_tally), decisions)

    nothing = blank_report(learner)  # It also stands for the arms that have been added since `last`.
    known = 0 if last is None else last.tally.counts.shape[-1]
    last = (last or nothing).widened(len(learner.spec.arms))
    news = learner.known_tally.counts - last.tally.counts
    released = news >= min_batch
    # An arm with no news has nothing to hide, and so does not hold back a statistic that it shares with others.
    batching = Batching(learner.spec, min_batch, released | (news == 0))
    earlier_ones = nothing.statistics | {
        name: each for name, each in last.statistics.items() if each.fits(learner.spec)
    }
    statistics = {name: each.withheld(earlier_ones[name], batching) for name, each in statistics.items()}
    # An extra may mix arms, or come from the policy's own memory, so it gets the withheld tally and is withheld too.
    extras = learner.extras(cast(Tally, statistics[Tally.name]))
    for name, values in extras.items():
        earlier = np.where(np.arange(values.shape[-1]) < known, last.extras[name], nothing.extras[name])
        extras[name] = np.where(released, values, earlier)
    return ReportArrays.of(statistics, extras, decisions)


def blank_report(learner: Learner) -> ReportArrays:
    """What the learner's rows would report had they seen nothing."""
    return disclose(Learner(learner.spec, learner.policy, learner.rows), None, 1)


def sends_variances(spec: Spec, policy: Policy) -> bool:
    """Variances leave a site only where they tell the server something that `[reward]` does not."""
    return spec.reward.kind == "real" and not spec.privacy and (spec.reward.sigma is None or policy.needs_variances)
