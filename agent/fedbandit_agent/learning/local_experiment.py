"""The desk: a live site at which an application asks for decisions and hands in rewards."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import whole_number_as_text
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from ..events import RewardEvent, Status
from ..running.site import Setup, Site
from ..storage.decision_log import DecisionLog
from .ledger import Decision, Ledger
from .sampler import cumulative

_UNIFORMS = 1024
_TABLES = 64
"""How many different `arms` lists have their probabilities remembered."""

_Table = tuple[list[float], list[float]]
"""The running totals of the arms' weights, and their probabilities."""


class Desk(Site):
    """A decision is a look-up in a table, which the policy works out again when it says that the last is stale."""

    def __init__(
        self, setup: Setup, max_open: int, log: DecisionLog | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        super().__init__(setup)
        self._max_open, self._log, self._clock = max_open, log, clock
        self.t = 0
        """Decisions made; the learner is told in `settle`."""
        self.positions: dict[str, Any] = {}
        """How far each feed has been read."""
        self._behind: set[str] = set()
        self._uniforms: list[float] = []
        """Those of the coming decisions, last first."""
        self._tables: dict[frozenset[int] | None, _Table] = {}
        self._stale_at = self._stale_ripened = 0
        self._saved_marks: object = None

    def restore(self) -> None:
        super().restore()
        state = self.setup.state
        if state is not None and self.joined:
            self.positions = state.facts.get("feeds", {})
            if not self.ledger.restore(state.facts.get("ledger"), state.journal()):
                raise state.damaged("decisions are missing from its journal")

    def brief(self, document: Any) -> None:
        known = self.learner if self.joined else None
        super().brief(document)
        if self.learner is known:
            return
        observes = self.learner.situation.observes[0, 0].tolist()
        if known is None:
            self.ledger: Ledger = Ledger(self.spec.reward, observes, self._max_open)
            self.ledger.held = bool(self._behind)
            if self.setup.state is not None:
                self.ledger.restore(None, ())
        else:
            self.ledger.observe(observes)
        self._allowed: list[bool] = self.learner.situation.allowed[0, 0].tolist()
        self._names, self._binary = self.spec.arms, self.spec.reward.kind == "binary"
        self._low, self._high = self.spec.reward.bounds
        self._stale_at = 0

    def _check(self, briefing: Briefing) -> None:
        super()._check(briefing)
        if briefing.spec.sync.mode != "live":
            raise InputError(
                f"the experiment {briefing.spec.name!r} is in lockstep, where agents play rounds from a [source]; "
                'deciding for an application needs [sync] mode = "live"'
            )

    def _salt(self, briefing: Briefing) -> str:
        return briefing.id  # or experiments from copied files would make the same choices

    def set_decided(self, decisions: float) -> None:
        super().set_decided(decisions)
        self.t, self._stale_at, self._uniforms = int(decisions), 0, []

    def receive(self, view: View, sent: Tally) -> None:
        super().receive(view, sent)
        self._stale_at = 0

    def settle(self) -> None:
        ledger, learner = self.ledger, self.learner
        learner.situation.decisions[0, 0] = self.t
        if ledger.ripe_arms:
            arms, values = np.fromiter(ledger.ripe_arms, np.intp), np.fromiter(ledger.ripe_values, float)
            learner.add(Tally.of(arms, values, len(self._names)))
            ledger.ripe_arms.clear()
            ledger.ripe_values.clear()

    def decide(self, key: str | None, arms: Iterable[str | int] | None) -> Decision:
        among = None if arms is None else self._among(arms)
        now, ledger = self._clock(), self.ledger
        if key is not None:
            for decision_id, arm, probability in ledger.remembered(key, now):
                if self._allowed[arm] and (among is None or arm in among):
                    return Decision(decision_id, self._names[arm], probability)
        t = self.t + 1
        if t >= self._stale_at or ledger.ripened >= self._stale_ripened:
            self._tables.clear()
            self._stale_at = self.learner.policy.valid_until(t, len(self._names))
            self._stale_ripened = ledger.ripened + self._stale_at - t
        totals, probabilities = self._tables.get(among) or self._table(t, among)
        if not self._uniforms:
            self._uniforms = self.learner.stream.uniforms(np.arange(t, t + _UNIFORMS))[0, 0, ::-1].tolist()
        arm = bisect_right(totals, self._uniforms.pop() * totals[-1])
        self.t, probability = t, probabilities[arm]
        decision = Decision(ledger.add(arm, probability, key, now), self._names[arm], probability)
        if self._log is not None:
            self._log.note(now, decision, key)
        return decision

    def _among(self, arms: Iterable[str | int]) -> frozenset[int]:
        if isinstance(arms, str):
            raise InputError("`arms` is a list of names, not one name")
        return frozenset(self.spec.known_arms((str(whole_number_as_text(arm)) for arm in arms), "arms"))

    def _table(self, t: int, among: frozenset[int] | None) -> _Table:
        situation, finished = self.learner.situation, self.spec.finished
        allowed = situation.allowed if among is None else situation.allowed & np.isin(range(len(self._names)), [*among])
        if not allowed.any():
            given = "" if among is None else " among those given"
            raise InputError(f"no arm{given} is both in play and allowed for the agent {self.setup.name!r}")
        if finished is not None and allowed[0, 0, self.spec.arm_index[finished]]:
            weights = np.arange(len(self._names)) == self.spec.arm_index[finished]
        else:
            self.settle()
            situation.pending = np.array(self.ledger.pending, dtype=float)
            weights = self.learner.weights(t, None if among is None else allowed)[0, 0]
        totals = cumulative(weights)
        if len(self._tables) >= _TABLES:
            self._tables.clear()
        table = self._tables[among] = totals.tolist(), (weights / totals[-1]).tolist()
        return table

    def reward(self, decision_id: str | None, key: str | None, value: float, at: float | None) -> Status:
        """An id counts before a key. It raises `InputError` for a value that `[reward]` refuses."""
        ledger = self.ledger
        if not (value == 0.0 or value == 1.0 if self._binary else self._low <= value <= self._high):
            try:
                value = self.spec.reward.admit(value)
            except InputError:
                ledger.counts["invalid"] += 1
                raise
        if decision_id is None:
            number = ledger.by_key(key or "", at)
        else:
            number = ledger.next - 1 if decision_id == ledger.newest else ledger.by_id(decision_id)
        return ledger.credit(number, value, at, self._clock())

    def take(self, events: Sequence[RewardEvent | None]) -> list[Status]:
        """Several rewards, of which a bad one stops nothing. None stands for one that could not be read."""
        statuses: list[Status] = []
        for event in events:
            self.ledger.counts["invalid"] += event is None
            try:
                statuses.append(self.reward(event.id, event.key, event.value, event.time) if event else "invalid")
            except InputError:
                statuses.append("invalid")
        return statuses

    def lagging(self, feed: str, behind: bool) -> None:
        """No window closes while a feed is behind."""
        (self._behind.add if behind else self._behind.discard)(feed)
        if self.joined:
            self.ledger.held = bool(self._behind)

    def tick(self) -> bool:
        """Close the windows that have run out. True if there is something to save."""
        self.ledger.expire(self._clock())
        if len(self.ledger.ripe_arms) >= 4096:
            self.settle()
        return self._marks() != self._saved_marks

    def _marks(self) -> object:
        ledger = self.ledger
        return ledger.next, ledger.closed, ledger.first, ledger.accepted, self.syncs

    def _snapshot(self) -> Callable[[], None]:
        if not self.joined:
            return super()._snapshot()
        ledger, state, marks = self.ledger, self.setup.state, self._marks()
        news = dict(self._news)
        facts = self._facts() | {"ledger": ledger.summary(), "feeds": dict(self.positions)} if state else {}
        entry, span = ledger.entry() if state else None, (ledger.next, ledger.first)

        def write() -> None:
            if self._log is not None:
                self._log.write()
            self._commit(news, facts, entry, *span)
            with self.lock:
                self._saved_marks = marks
                if entry is not None:
                    ledger.journalled(entry)

        return write
