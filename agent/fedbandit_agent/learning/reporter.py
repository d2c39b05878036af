"""The reporter: which statistics leave a site. Agents and the simulator make every report's arrays here."""

from dataclasses import replace
from typing import cast

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.category_evidence import CategoryEvidence
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.registry import Statistics, needed_statistics
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.delivery import Delivery
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.statistics.statistic import Batching
from fedbandit_protocol.statistics.tally import Tally

from ..context.batches import LEAST_VISITORS, VisitorBatches
from ..forgetting.surprises import Surprises
from ..policies import Policy
from ..privacy.batches import Batches
from .learner import Learner


class Reporter:
    """An arm stays as it was in the last report until it has `min_batch` new rewards. Under `[privacy]` a report
    holds the noisy releases in place of the tally, and with `[context]` the sums of whole batches of visitors."""

    def __init__(self, learner: Learner, min_batch: int = 1) -> None:
        self._learner, self._min_batch = learner, min_batch
        self.last: ReportArrays | None = None
        """The arrays of each row's last report."""
        self.last_had_surprise = False
        self._looked_at_step = -1

    def next_arrays(self, now: float, rows: Array | None = None) -> ReportArrays:
        """The arrays of each row's next report. With a mask of `rows`, the others keep their last one."""
        learner = self._learner
        learner.advance(now)
        statistics = _sendable(learner)
        if learner.spec.context:
            statistics |= self._evidence_in_batches(statistics)
        if self._min_batch == 1:
            report = ReportArrays.of(statistics, _extras(learner, statistics), learner.situation.decisions.copy("K"))
        else:
            report = self._withholding(statistics)
        if rows is not None and self.last is not None:
            report[~rows] = self.last[~rows]
        self.last_had_surprise = bool(self.surprised().any())
        if self._surprises:
            self._surprises.note_report(... if rows is None else rows)
        self.last = report
        return report

    def _evidence_in_batches(self, statistics: Statistics) -> Statistics:
        """The evidence holds what each visitor's features predicted, and so goes out as the regression's sums do."""
        spec, rows, found = self._learner.spec, self._learner.rows, Statistics()
        for name in statistics.keys() & {Evidence.name, CategoryEvidence.name}:
            now = cast(Evidence, statistics[name])
            last = self.last.statistics[name] if self.last else now.start(spec, rows.shape[:2]).reported()
            found[name] = now.in_batches(cast(Evidence, last.widened(len(spec.arms))), LEAST_VISITORS)
        return found

    def _withholding(self, statistics: Statistics) -> ReportArrays:
        learner, spec = self._learner, self._learner.spec
        blank = blank_report(learner)  # It also stands for the arms that have been added since the last report.
        known_arms = 0 if self.last is None else self.last.tally.counts.shape[-1]
        last = (self.last or blank).widened(len(spec.arms))
        news = cast(Tally, statistics[Tally.name]).counts - last.tally.counts
        released = news >= self._min_batch
        # An arm with no news has nothing to hide, and so does not hold back a statistic that it shares with others.
        batching = Batching(spec, self._min_batch, released | (news == 0))
        earlier = blank.statistics | {name: each for name, each in last.statistics.items() if each.fits(spec)}
        statistics = {name: each.withheld(earlier[name], batching) for name, each in statistics.items()}
        # An extra may mix arms, or come from the policy's own memory, so it gets the withheld tally, and waits too.
        extras = _extras(learner, statistics)
        for name, values in extras.items():
            before = np.where(np.arange(values.shape[-1]) < known_arms, last.extras[name], blank.extras[name])
            extras[name] = np.where(released, values, before)
        return ReportArrays.of(statistics, extras, learner.situation.decisions.copy("K"))

    # Surprises: with `half_life`, rewards that the other sites should hear of before the schedule's next sync

    @property
    def _surprises(self) -> Surprises | None:
        return cast(Surprises | None, self._learner.situation.at_site.get(Surprises.name))

    def surprised(self) -> Array:
        """A mask of the rows that have a surprise to report, as of the learner's last step.

        Under `min_batch` none has, as the timing of a sync would tell of a single reward.
        """
        if self._surprises is None or self._min_batch > 1:
            return np.zeros(self._learner.rows.shape[:2], bool)
        return self._surprises.surprised

    def has_new_surprise(self) -> bool:
        """Whether a row is `surprised`, if the learner has advanced since this was last asked."""
        if self._looked_at_step == self._learner.steps:
            return False
        self._looked_at_step = self._learner.steps
        return bool(self.surprised().any())


def blank_report(learner: Learner) -> ReportArrays:
    """What the learner's rows would report had they seen nothing."""
    return Reporter(Learner(learner.spec, learner.policy, learner.rows)).next_arrays(0.0)


def sends_variances(spec: Spec, policy: Policy) -> bool:
    """Variances leave a site only where they tell the server something that `[reward]` does not. Under
    privacy they tell how much noise there is."""
    return bool(spec.privacy) or (spec.reward.kind == "real" and (spec.reward.sigma is None or policy.needs_variances))


def _sendable(learner: Learner) -> Statistics:
    """Copies of the statistics that the experiment's reports hold."""
    statistics = learner.statistics
    if learner.spec.privacy:
        batches, delivery = cast(Batches, statistics[Batches.name]), cast(Delivery, statistics[Delivery.name])
        private = batches.released_tally(learner.spec), delivery.of_private_site(batches.waiting)
        statistics = statistics | {each.name: each for each in private}
    if learner.spec.context:
        gone = cast(VisitorBatches, statistics[VisitorBatches.name]).sums
        statistics = statistics | {Linear.name: replace(cast(Linear, statistics[Linear.name]), sums=gone)}
    return {name: statistics[name].reported() for name in needed_statistics(learner.spec)}


def _extras(learner: Learner, statistics: Statistics) -> dict[str, Array]:
    """The policy's further arrays, for a report of those statistics."""
    spec, tally = learner.spec, cast(Tally, statistics[Tally.name])
    extras = learner.policy.extras(replace(learner.situation, tally=tally.signed(spec.reward.sign)))
    if extras.keys() != spec.sync.extras.keys():
        raise FedbanditError(
            f"the policy shares the extras {list(extras)}, but [sync] extras declares {list(spec.sync.extras)}"
        )
    return {name: learner.rows.spread(values).astype(float) for name, values in extras.items()}
