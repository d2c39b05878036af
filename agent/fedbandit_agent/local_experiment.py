"""One real site's experiment: its decider, chooser, ledger, learner and reporter, and the last messages."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import OWN_SITE, View
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.offsets import Offsets
from fedbandit_protocol.statistics.tally import Tally

from .deciding.chooser import Chooser
from .deciding.decider import Decider
from .deciding.ledger import Ledger
from .deciding.records import Overflow
from .deciding.sticky import Sticky
from .learning.learner import Learner
from .learning.reporter import Reporter, sends_variances
from .policies import Policy, make_policy
from .rows import Rows


@dataclass(frozen=True)
class SiteOptions:
    """A site's own say in an experiment."""

    own_policy: type[Policy] | None = None
    min_batch: int = 1
    max_open: int = 250_000
    serves_application: bool = False
    """Whether an application asks for its decisions. Otherwise it pulls a source."""
    epsilon: float | None = None
    """It takes no part in an experiment with less privacy than this."""
    site: str | None = None
    """The site that this agent shares with others."""

    def check(self, spec: Spec) -> None:
        if self.epsilon is not None and (spec.privacy is None or spec.privacy.epsilon > self.epsilon):
            has = "has no [privacy]" if spec.privacy is None else f"has epsilon = {spec.privacy.epsilon:g}"
            raise InputError(f"this site asks for privacy with epsilon = {self.epsilon:g}, but {spec.name!r} {has}")
        if self.serves_application and spec.sync.mode != "live":
            raise InputError(
                f"the experiment {spec.name!r} is in lockstep, where agents play rounds from a [source]; "
                'deciding for an application needs [sync] mode = "live"'
            )


class Answer(NamedTuple):
    """A view, with the tally and the shared statistics of the report that it answered."""

    view: View
    tally: Tally
    shared: Statistics


class LocalExperiment:
    """It makes the parts, and takes them together through a revision, a sync or a takeover."""

    def __init__(
        self,
        briefing: Briefing,
        agent: str,
        options: SiteOptions,
        sticky: Sticky | None,
        overflow: Overflow | None = None,
        is_saved: bool = False,
    ) -> None:
        self.briefing, self.spec, self._agent, self._options = briefing, briefing.spec, agent, options
        self._reports_open_windows = is_saved and options.serves_application
        spec, rows = self.spec, self._rows()
        self.learner = Learner(spec, make_policy(spec, options.own_policy), rows)
        self.chooser = Chooser(self.learner)
        self.ledger = Ledger(spec, rows.observes[0, 0].tolist(), options.max_open, sticky, overflow, is_saved)
        self.decider = Decider(self.learner, self.chooser, self.ledger, sticky)
        self.reporter = Reporter(self.learner, options.min_batch)
        self.report: Report | None = None
        """The last one that was made or adopted."""
        self.answer: Answer | None = None
        if spec.sync.mode == "live":
            self.learner.replace_statistics(self.learner.statistics, unreported=self.learner.empty_statistics())

    def _rows(self) -> Rows:
        # Without the id, applications' experiments from copied files would all make the same choices.
        return Rows.briefed(self.briefing, self._agent, self.briefing.id if self._options.serves_application else "")

    def revise(self, briefing: Briefing) -> None:
        policy = make_policy(briefing.spec, self._options.own_policy)
        self.briefing, self.spec = briefing, briefing.spec
        self.learner.revise(self.spec, policy, rows := self._rows())
        self.ledger.revise(self.spec, rows.observes[0, 0].tolist())
        self.decider.revise()

    # A sync

    def make_report(self, seq: int, now: float) -> None:
        report = self.reporter.next_arrays(now).to_report(seq, sends_variances(self.spec, self.learner.policy))
        open_windows = self.ledger.open_windows if self._reports_open_windows else None
        surprised = True if self.spec.sync.watch and self.reporter.last_had_surprise else None
        self.report = report.model_copy(
            update={"open": open_windows, "surprised": surprised, "site": self._options.site}
        )

    @property
    def rewards_not_in_report(self) -> int:
        return round(float(self.learner.tally.counts.sum()) - (sum(self.report.counts) if self.report else 0))

    def take_view(self, view: View) -> None:
        """Take the view that answered the last report."""
        assert self.reporter.last is not None
        self.take_answer(Answer(view, self.reporter.last.tally, self.reporter.last.shared))

    def take_answer(self, answer: Answer) -> None:
        self.answer, arms, spread = answer, len(self.spec.arms), self.learner.rows.spread
        view = replace(answer.view, statistics={}).widened(arms).map(spread)
        shared = {name: {k: v[None, None] for k, v in each.items()} for name, each in answer.view.statistics.items()}
        sent, own_site = answer.tally.widened(arms).map(spread), shared.pop(OWN_SITE, None)
        if own_site is None:
            self.learner.take_view(replace(view, statistics=shared), sent, answer.shared)
            return
        # The site counts as one, so all that its agents have reported stands in for this one's report.
        site = Tally(own_site["counts"], own_site["means"], own_site["variances"]).widened(arms)
        offsets = {Offsets.name: Offsets(own_site["offsets"])} if "offsets" in own_site else {}
        self.learner.take_view(replace(view, statistics=shared), site, answer.shared | offsets, site.less(sent))

    # A takeover

    def take_as_last_report(self, report: Report) -> ReportArrays:
        self.report, self.reporter.last = report, ReportArrays.from_reports(self.spec, [report])[None]
        return self.reporter.last

    def adopt(self, stored: Report) -> None:
        """Go on from a report that another process made under this name.

        Live, the outcomes that this site has never reported are added to it. In lockstep there are none to keep, since
        the rounds after its meeting are played again.
        """
        learner, ledger, theirs = self.learner, self.ledger, self.take_as_last_report(stored)
        learner.go_on_from(theirs.statistics)
        made_here = ledger.records.end - ledger.inherited.stop if ledger.inherited else 0
        decided = stored.decided + max(made_here, learner.tally.counts.sum() - theirs.tally.counts.sum())
        learner.situation.decisions.fill(
            max(self.decider.decided, decided) if self.spec.sync.mode == "live" else decided
        )
        # An agent of ours that sends no `open` has no state, and so none of these decisions. Any other cannot tell.
        can_tell = stored.open is not None or stored.release is not None
        outcomes = ledger.go_on_from(int(stored.decided - (stored.open or 0)) if can_tell else 0)
        for outcome in () if self.spec.privacy else outcomes:  # Under privacy they may have been released here.
            learner.learn(outcome)

    def settle(self) -> None:
        """The server has taken a report. From now on, another process's is refused rather than adopted."""
        if self.learner.unreported:
            self.learner.replace_statistics(self.learner.statistics, unreported=None)
        self.ledger.inherited = None
