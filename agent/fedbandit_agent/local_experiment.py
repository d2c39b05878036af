"""An experiment as one real site has it: its learner, its ledger and its last report.

`decide` and `reward`, and what they call, spare every function call that they can, and the ledger writes straight into
the learner's queue. The plain way takes half as long again for a decision and its reward (benchmarks.peers).
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fedbandit_protocol.context.features import Given
from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.parsing import whole_number_as_text
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.tally import Tally

from .deciding import sticky
from .deciding.chooser import Chooser
from .deciding.ledger import Decision, Inherited, Ledger
from .events import Status
from .learning.decisions.details import Details
from .learning.learner import Learner
from .learning.outcome import NO_CHANCES
from .learning.reporter import disclose, sends_variances
from .policies import Policy, make_policy
from .rows import Rows
from .site_statistic import SiteStatistic

_blank = object.__new__
"""An object whose constructor has not been called."""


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
    def __init__(self, briefing: Briefing, agent: str, options: SiteOptions, journalled: bool) -> None:
        self.briefing, self.spec, self._agent, self._options = briefing, briefing.spec, agent, options
        options.check(self.spec)
        rows = Rows.briefed(briefing, agent)
        self.learner = Learner(self.spec, make_policy(self.spec, options.own_policy), rows)
        if self.spec.sync.mode == "live":  # until the server takes a report; see `adopt`
            self.learner.own_news = self.learner.empty_statistics()
        # Without the id, applications' experiments from copied files would all make the same choices.
        self.chooser = Chooser(self.learner, briefing.id if options.serves_application else "")
        observes, queue, apart = rows.observes[0, 0].tolist(), self.learner.queue, self.learner.learn_apart
        self.ledger = Ledger(self.spec.reward, observes, Details(self.spec), options.max_open, queue, apart, journalled)
        self._tells_open = journalled and options.serves_application
        self._allowed, self._names = frozenset(np.flatnonzero(rows.allowed).tolist()), self.spec.arms
        self.ledger.inherited = Inherited(0, 0, 0)
        self.decisions: Any = self.learner.situation.decisions.ravel().data
        """The learner's count of decisions, as a view that is quick to read and write."""
        self._binary, (self._low, self._high) = self.spec.reward.kind == "binary", self.spec.reward.bounds
        self.report: Report | None = None
        """The last one that was made or adopted."""
        self._reported: ReportArrays | None = None
        self.answer: Answer | None = None
        self.for_each_visitor = bool(self.spec.context or self.spec.sticky)
        """Whether decisions must go through `decide_for_visitor`."""
        self._one_reward = not self.spec.sticky and self.spec.reward.combine != "sum"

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
        """The key's latest decision whose window is still running, or a sticky key's first, among those whose arm may
        still be chosen. `key` is from `known_as`."""
        known = (
            [visit[1:] for visit in self._visits(key, now)] if self.spec.sticky else self.ledger.remembered(key, now)
        )
        for decision_id, arm, probability in known:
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
            raise self._no_arm(among)
        if self.learner.half_life:
            self.learner.tell_time(now)
        t = self.decisions[0] + 1.0
        choice = self.chooser.choose_one(math.floor(t), self.ledger.pending, among)
        self.decisions[0] = t
        decision = _blank(Decision)
        decision.id = self.ledger.add(choice, key, now)
        decision.arm, decision.probability = self._names[choice[0]], choice[1]
        return decision

    def _no_arm(self, among: frozenset[int] | None) -> InputError:
        given = "" if among is None else " among those given"
        return InputError(f"no arm{given} is both in play and allowed for the agent {self._agent!r}")

    def known_as(self, key: str) -> str:
        return sticky.hashed(key, self.briefing.id) if self.spec.sticky else key

    def checked_context(self, context: Mapping[str, Any] | None) -> Given:
        if context and not self.spec.context:
            raise InputError(f"the experiment {self.spec.name!r} declares no [context]")
        return self.ledger.details.features.checked(context)

    def _visits(self, key: str, now: float) -> list[sticky.Visit]:
        """A sticky key's decisions that still hold, oldest first."""
        earlier, since = self.ledger.earlier_visits, now - max(self.spec.sticky or 0, self.spec.reward.window)
        visits = [*(() if earlier is None else earlier.of(key)), *self.ledger.visits(key)]
        return sorted(visit for visit in visits if visit.time > since)

    def decide_for_visitor(self, key: str | None, among: frozenset[int] | None, context: Given, now: float) -> Decision:
        """`decide` with `[context]` or `sticky`. A key whose arm has been overridden is no fair sample of the
        others."""
        if not (self._allowed if among is None else among):
            raise self._no_arm(among)
        uniform = sticky.uniform_of(key) if key is not None and self.spec.sticky else None
        overridden = key is not None and uniform is not None and bool(self._visits(key, now))
        self.learner.tell_time(now)
        ledger, t = self.ledger, self.decisions[0] + 1.0
        choice = self.chooser.choose_for_visitor(
            int(t), ledger.pending, among, ledger.details.features.coded(context), uniform
        )
        self.decisions[0] = t
        decision_id = ledger.add((*choice[:2], NO_CHANCES) if overridden else choice, key, now)
        if context:
            ledger.details.contexts[ledger.next - 1] = context
        return Decision(decision_id, self._names[choice[0]], choice[1])

    def _one_of_several(
        self,
        decision_id: str | None,
        key: str | None,
        value: float,
        at: float | None,
        now: float,
        metric: str | None,
        event: str | None,
    ) -> Status:
        ledger, key = self.ledger, self.known_as(key) if decision_id is None and key else None
        number = ledger.by_key(key or "", at) if decision_id is None else ledger.by_id(decision_id)
        if number is None and key and ledger.earlier_visits is not None and ledger.earlier_visits.of(key):
            number = ledger.first - 1  # It has been forgotten.
        try:
            return ledger.credit_one_of_several(number, self._admitted(value, metric), at, now, metric, event, key)
        except InputError:
            ledger.counts["invalid"] += 1
            raise

    def _admitted(self, value: float, metric: str | None) -> float:
        metrics, reward = self.spec.metrics, self.spec.reward
        if metric is not None and metric not in metrics:
            raise InputError(
                f"unknown metric {shown(metric)}{suggestion(metric, metrics) or '; the experiment has none'}"
            )
        if metric is None and reward.combine == "sum" and math.fabs(value) <= MAX_VALUE:
            return value  # The bounds are the total's.
        return (reward if metric is None else metrics[metric]).admit(value)

    def is_safe_to_count(self, metric: str | None, event: str | None) -> bool:
        """Whether a value that cannot be saved should count even so: a default would take its place, and its retry
        will be known for one."""
        measure = self.spec.reward if metric is None else self.spec.metrics.get(metric)
        adds_up = metric is None and self.spec.reward.combine == "sum"
        return measure is not None and measure.default is not None and (event is not None or not adds_up)

    def is_surprised(self) -> bool:
        """Under `min_batch` it never is, as the timing of a sync would tell of a single reward."""
        return self._options.min_batch == 1 and bool(self.learner.surprised().any())

    def reward(
        self,
        decision_id: str | None,
        key: str | None,
        value: float,
        at: float | None,
        now: float,
        metric: str | None = None,
        event: str | None = None,
    ) -> Status:
        """An id counts before a key. It raises `InputError` for a value that `[reward]` or the metric refuses."""
        if not (self._one_reward and metric is None and event is None):
            return self._one_of_several(decision_id, key, value, at, now, metric, event)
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

    def make_report(self, seq: int, now: float = 0.0) -> None:
        self.learner.tell_time(now)
        self._reported = disclose(self.learner, self._reported, self._options.min_batch)
        self.report = self._reported.to_report(seq, sends_variances(self.spec, self.learner.policy))
        remarks: dict[str, Any] = {"open": self.ledger.open} if self._tells_open else {}
        if self.spec.sync.watch and self.is_surprised():
            remarks["surprised"] = True
        self.learner.note_report()
        self.report = self.report.model_copy(update=remarks) if remarks else self.report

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
        learner.statistics = {
            name: own.going_on_from(theirs.tally).map(np.copy)
            if isinstance(own, SiteStatistic)
            else own.merged(theirs.statistics[name])
            for name, own in news.items()
        }
        ledger = self.ledger
        own = ledger.next - ledger.inherited.stop if ledger.inherited else 0
        decided = stored.decided + max(own, learner.tally.counts.sum() - theirs.tally.counts.sum())
        learner.situation.decisions.fill(max(self.decided, decided) if self.spec.sync.mode == "live" else decided)
        # An agent without state sends no `open`, and has none of these decisions. One of release 0.1.0 cannot tell.
        closed = 0 if stored.open is None and stored.release is None else stored.decided - (stored.open or 0)
        ledger.go_on_from(closed, count_again=not self.spec.privacy)  # They may have been released here.

    def settle(self) -> None:
        """The server has taken a report. From now on, another's is refused rather than adopted."""
        if self.learner.own_news or self.ledger.inherited:
            self.learner.own_news = self.ledger.inherited = None

    def receive(self, view: View) -> None:
        """Take the view that answered the last report."""
        assert self._reported is not None
        self.take_answer(Answer(view, self._reported.tally, self._reported.shared))

    def take_answer(self, answer: Answer) -> None:
        self.answer, arms, spread = answer, len(self.spec.arms), self.learner.rows.spread
        view = replace(answer.view, statistics={}).widened(arms).map(spread)
        shared = {
            name: {k: v[None, None] for k, v in arrays.items()} for name, arrays in answer.view.statistics.items()
        }
        self.learner.receive(replace(view, statistics=shared), answer.tally.widened(arms).map(spread), answer.shared)
