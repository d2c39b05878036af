"""An experiment as one real site has it: its learner, its ledger and its last report.

`decide` and `reward`, and what they call, spare every function call that they can, and the ledger writes straight into
the learner's queue. The plain way takes half as long again for a decision and its reward (benchmarks.peers).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import whole_number_as_text
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.report_arrays import ReportArrays
from fedbandit_protocol.statistics.tally import Tally

from ..events import Status
from ..policies import Policy, make_policy
from .chooser import Chooser
from .disclosure import disclose, sends_variances
from .learner import Learner
from .ledger import Decision, Inherited, Ledger
from .rows import Rows


@dataclass(frozen=True)
class SiteOptions:
    """A site's own say in an experiment."""

    own_policy: type[Policy] | None = None
    min_batch: int = 1
    max_open: int = 250_000
    serves_application: bool = False
    """Whether an application asks for its decisions. Otherwise it pulls a source."""


class LocalExperiment:
    def __init__(self, briefing: Briefing, agent: str, options: SiteOptions, journalled: bool) -> None:
        self.briefing, self.spec, self._agent, self._options = briefing, briefing.spec, agent, options
        if options.serves_application and self.spec.sync.mode != "live":
            raise InputError(
                f"the experiment {self.spec.name!r} is in lockstep, where agents play rounds from a [source]; "
                'deciding for an application needs [sync] mode = "live"'
            )
        rows = Rows.briefed(briefing, agent)
        self.learner = Learner(self.spec, make_policy(self.spec, options.own_policy), rows)
        if self.spec.sync.mode == "live":  # until the server takes a report; see `adopt`
            self.learner.own_news = self.learner.empty_statistics()
        # Without the id, applications' experiments from copied files would all make the same choices.
        self.chooser = Chooser(self.learner, briefing.id if options.serves_application else "")
        observes, queue, apart = rows.observes[0, 0].tolist(), self.learner.queue, self.learner.learn_apart
        self.ledger = Ledger(self.spec.reward, observes, options.max_open, queue, apart, journalled)
        self._tells_open = journalled and options.serves_application
        self._allowed, self._names = frozenset(np.flatnonzero(rows.allowed).tolist()), self.spec.arms
        self.ledger.inherited = Inherited(0, 0, 0)
        self.decisions: Any = self.learner.situation.decisions.ravel().data
        """The learner's count of decisions, as a view that is quick to read and write."""
        self._binary, (self._low, self._high) = self.spec.reward.kind == "binary", self.spec.reward.bounds
        self.report: Report | None = None
        """The last one that was made or adopted."""
        self._reported: ReportArrays | None = None
        self.answer: tuple[View, Tally] | None = None
        """The last view, and the tally in the report that it answered."""

    def revise(self, briefing: Briefing) -> None:
        spec, rows = briefing.spec, Rows.briefed(briefing, self._agent)
        self.learner.revise(spec, make_policy(spec, self._options.own_policy), rows)
        self.ledger.follow(spec.reward, rows.observes[0, 0].tolist())
        self.briefing, self.spec = briefing, spec
        self._allowed, self._names = frozenset(np.flatnonzero(rows.allowed).tolist()), spec.arms

    @property
    def decided(self) -> int:
        return int(self.decisions[0])

    def offered(self, arms: Iterable[str | int]) -> frozenset[int]:
        """The positions of those of the arms that may be chosen here."""
        if isinstance(arms, str):
            raise InputError("`arms` is a list of names, not one name")
        return self._allowed.intersection(self.spec.known_arms((str(whole_number_as_text(a)) for a in arms), "arms"))

    def repeated(self, key: str, among: frozenset[int] | None, now: float) -> Decision | None:
        """The key's latest decision whose window is still running and whose arm may still be chosen."""
        for decision_id, arm, probability in self.ledger.remembered(key, now):
            if self._may_serve(arm, self._allowed if among is None else among):
                return Decision(decision_id, self._names[arm], probability)
        return None

    def _may_serve(self, arm: int, offered: frozenset[int]) -> bool:
        served = self.spec.arm_index.get(self.spec.finished or "")
        return arm == served if served in offered else arm in offered

    def withdraw(self, decision_id: str) -> None:
        if (number := self.ledger.by_id(decision_id)) is not None and self.ledger.withdraw(number):
            self.decisions[0] -= 1.0
            self.learner.version += 1  # The chooser has drawn ahead from the old count.

    def decide(self, key: str | None, among: frozenset[int] | None, now: float) -> Decision:
        if not (self._allowed if among is None else among):
            given = "" if among is None else " among those given"
            raise InputError(f"no arm{given} is both in play and allowed for the agent {self._agent!r}")
        t = self.decisions[0] + 1.0
        choice = self.chooser.choose_one(int(t), self.ledger.pending, among)
        self.decisions[0] = t
        return Decision(self.ledger.add(choice, key, now), self._names[choice[0]], choice[1])

    def reward(self, decision_id: str | None, key: str | None, value: float, at: float | None, now: float) -> Status:
        """An id counts before a key. It raises `InputError` for a value that `[reward]` refuses."""
        if not (value == 0.0 or value == 1.0 if self._binary else self._low <= value <= self._high):
            try:
                value = self.spec.reward.admit(value)
            except InputError:
                self.ledger.counts["invalid"] += 1
                raise
        ledger = self.ledger
        if decision_id is None:
            return ledger.credit(ledger.by_key(key or "", at), value, at, now)
        number = ledger.next - 1 if decision_id == ledger.newest else ledger.by_id(decision_id)
        return ledger.credit(number, value, at, now)

    def make_report(self, seq: int) -> None:
        self._reported = disclose(self.learner, self._reported, self._options.min_batch)
        self.report = self._reported.to_report(seq, sends_variances(self.spec, self.learner.policy))
        self.report = self.report.model_copy(update={"open": self.ledger.open}) if self._tells_open else self.report

    def take_as_last_report(self, report: Report) -> ReportArrays:
        self.report, self._reported = report, ReportArrays.from_reports(self.spec, [report])[None]
        return self._reported

    def adopt(self, stored: Report) -> None:
        """Go on from a report that another process made under this name.

        Live, the outcomes that this site has never reported are added to it. In lockstep there are none to keep, since
        the rounds after its meeting are played again.
        """
        learner, theirs = self.learner, self.take_as_last_report(stored)
        news = learner.own_news or learner.empty_statistics()
        learner.statistics = {name: own.merged(theirs.statistics[name]) for name, own in news.items()}
        ledger = self.ledger
        own = ledger.next - ledger.inherited.stop if ledger.inherited else 0
        decided = stored.decided + max(own, learner.tally.counts.sum() - theirs.tally.counts.sum())
        learner.situation.decisions.fill(max(self.decided, decided) if self.spec.sync.mode == "live" else decided)
        # An agent without state sends no `open`, and has none of these decisions. One of release 0.1.0 cannot tell.
        ledger.go_on_from(0 if stored.open is None and stored.release is None else stored.decided - (stored.open or 0))

    def settle(self) -> None:
        """The server has taken a report. From now on, another's is refused rather than adopted."""
        if self.learner.own_news or self.ledger.inherited:
            self.learner.own_news = self.ledger.inherited = None

    def receive(self, view: View, sent: Tally | None = None) -> None:
        """Take the view that answered the last report, or else the report of the tally `sent`."""
        if sent is None:
            assert self._reported is not None
            sent = self._reported.tally
        self.answer, arms, spread = (view, sent), len(self.spec.arms), self.learner.rows.spread
        self.learner.receive(view.widened(arms).map(spread), sent.widened(arms).map(spread))
