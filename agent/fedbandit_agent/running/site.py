"""A site: all that one agent knows of one experiment, and its saving."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, widened
from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from ..errors import StateError, Superseded
from ..learning.disclosure import make_report
from ..learning.learner import Learner
from ..learning.rows import Rows
from ..policies import Policy, make_policy
from ..storage.state import State
from ..sync.connection import Link
from ..sync.known_reports import Lineage


@dataclass(frozen=True)
class Setup:
    """What a site is given, as against what it learns."""

    experiment: str
    name: str
    link: Link
    state: State | None = None
    own_policy: type[Policy] | None = None
    min_batch: int = 1
    plain: bool = False
    """Whether to sync in JSON rather than the compact form."""
    check: Callable[[Briefing], None] = field(default=lambda briefing: None)
    """Raises if the site cannot take part in an experiment so described."""

    def close(self) -> None:
        self.link.close()
        if self.state is not None:
            self.state.close()


class Site:
    """Hold `lock` for every call but `save` and `keep`, which take it briefly and wait for the disk without it."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.lock: AbstractContextManager[Any] = threading.Lock()
        self.joined = False
        """Whether it has a briefing, and so `spec` and `learner`."""
        self.lineage = Lineage()
        self.report: Report | None = None
        """The last report made."""
        self.last_sync: float | None = None
        self.syncs = 0
        self.save_error: StateError | None = None
        self._bytes_before = (0, 0)
        self.base = Tally.empty((0,))
        """The part of the tally that is not this run's own news."""
        self._base_is_kept = True
        self._saving = threading.Lock()
        self._saves = self._saved = 0
        self._news: dict[str, Any] = {}
        """Facts that change seldom, until they are saved."""

    def restore(self) -> None:
        """Take up the saved state, if there is one."""
        state, link = self.setup.state, self.setup.link
        facts = state.facts if state else {}
        if state is None or not facts:
            return
        if facts["agent"] != self.setup.name:
            raise StateError(f"{state.path} is the state of the agent {facts['agent']!r}, not of {self.setup.name!r}")
        if "briefing" not in facts:
            return
        self.brief(facts["briefing"])
        core, arms = facts["core"], len(self.spec.arms)
        self.learner.tally = _tally(core["tally"])
        self.base = _tally(core["base"] or core["tally"])
        self.set_decided(core["decisions"])
        self.learner.situation.state.update({name: _array(*kept) for name, kept in core["policy"].items()})
        self.lineage, self.last_sync = Lineage(*core["lineage"]), core["last_sync"]
        self.syncs, up, down = core["traffic"]
        self._bytes_before = up - link.bytes_up, down - link.bytes_down
        if "report" in facts:
            self.report = parse_reply(Report, facts["report"])
        if "view" in facts:
            self.receive(View.from_document(facts["view"][0]), _tally(facts["view"][1]).widened(arms))
        self._news.clear()

    def brief(self, document: Any) -> None:
        """Take the server's briefing: the first, or that of a new revision."""
        briefing = parse_reply(Briefing, document)
        if self.joined and briefing.id != self.briefing.id:
            raise self.other_experiment()
        if self.joined and briefing.spec.revision <= self.spec.revision:
            return
        self._check(briefing)
        spec, arms = briefing.spec, len(briefing.spec.arms)
        rows = Rows.briefed(briefing, self.setup.name)
        learner = Learner(spec, make_policy(spec, self.setup.own_policy), rows, self._salt(briefing))
        if self.joined:
            self.settle()
            old = self.learner.situation
            learner.tally = self.learner.tally.widened(arms)
            learner.situation.sent, learner.situation.view = old.sent.widened(arms), old.view.widened(arms)
            learner.situation.decisions = old.decisions
            per_arm = {name for name, values in old.state.items() if values.shape[-1:] == (len(self.spec.arms),)}
            learner.situation.state = {k: widened(v, arms) if k in per_arm else v for k, v in old.state.items()}
        self.base = self.base.widened(arms)
        self.briefing: Briefing = briefing
        self.spec: Spec = spec
        self.learner: Learner = learner
        self.joined = True
        self._news["briefing"] = document

    def _check(self, briefing: Briefing) -> None:
        self.setup.check(briefing)

    def _salt(self, briefing: Briefing) -> str:
        return ""

    def settle(self) -> None:
        """Bring the learner up to date, where rewards are buffered."""

    @property
    def decided(self) -> int:
        return int(self.learner.situation.decisions[0, 0])

    def set_decided(self, decisions: float) -> None:
        self.learner.situation.decisions[0, 0] = decisions

    @property
    def tally(self) -> Tally:
        self.settle()
        counts, means, variances = self.learner.tally
        return Tally(counts[0, 0], means[0, 0], variances[0, 0])

    def tally_of(self, report: Report) -> Tally:
        return report.tally(self.spec.reward).widened(len(self.spec.arms))

    def make_report(self, writer: str, seq: int) -> Tally:
        """Make `report`, and give the tally in it. An arm's news is withheld until it holds `min_batch` rewards."""
        tally = self.tally
        if self.setup.min_batch > 1:
            before = self.tally_of(self.report) if self.report else Tally.empty(tally.counts.shape)
            ripe = tally.counts - before.counts >= self.setup.min_batch
            tally = Tally(*(np.where(ripe, new, old) for new, old in zip(tally, before, strict=True)))
        self.report = make_report(self.spec, self.learner.policy, seq, tally, self.decided, self.learner.extras())
        self.sending(writer, seq)
        return tally

    def sending(self, writer: str, seq: int) -> None:
        self.lineage.made(writer, seq)
        self._base_is_kept = False  # the server may get this run's news, so the next run must not add it again
        self._news["report"] = self.report

    def adopt(self, stored: Report) -> None:
        """Go on from a stored report that has news. Live, this run's own news is added to it; in lockstep, the rounds
        after its meeting are played again."""
        theirs, own = self.tally_of(stored), self.tally.minus(self.base)
        live = self.spec.sync.mode == "live"
        self.learner.tally = theirs.plus(own) if live and own.counts.any() else theirs
        self.set_decided(max(self.decided, stored.decided + own.counts.sum()) if live else stored.decided)
        self.base, self.report = theirs, stored
        self._news["report"] = stored
        self.lineage.adopted(stored)

    def receive(self, view: View, sent: Tally) -> None:
        """Take the view that answered the report of `sent`."""
        arms = len(self.spec.arms)
        wide, spread = view.widened(arms), self.learner.rows.spread
        # NumPy is much quicker with small arrays when all have one shape.
        shaped = View(wide.agents, {name: spread(row) for name, row in wide.fields.items()}, wide.extras, wide.revision)
        self.learner.receive(shaped, Tally(*map(spread, sent.widened(arms))))
        if self.spec.sync.mode == "live":  # a lockstep agent gets its view again by repeating its report
            self._news["view"] = view, sent

    def other_experiment(self) -> Superseded:
        cure = f"move {self.setup.state.path} away to join the new one" if self.setup.state else "restart to join it"
        return Superseded(
            f"the server's experiment {self.setup.experiment!r} is not the one that this agent has learned in, "
            f"but another of that name; {cure}"
        )

    def traffic(self) -> dict[str, Any]:
        link, (up, down) = self.setup.link, self._bytes_before
        return {"syncs": self.syncs, "bytes_up": up + link.bytes_up, "bytes_down": down + link.bytes_down}

    def keep(self, name: str, fact: str) -> None:
        """Save one more fact now."""
        with self.lock:
            self._news[name] = fact
        self.save()

    def save(self) -> None:
        """Return once all that came before this call is on disk. Calls that overlap share one commit."""
        wanted = self._saves + 1
        with self._saving:
            if self._saved >= wanted:
                return
            with self.lock:
                self._saves += 1
                write = self._snapshot()
            try:
                write()
            except StateError as error:
                self.save_error = error
                raise
            self._saved, self.save_error = self._saves, None

    def _snapshot(self) -> Callable[[], None]:
        """What is to be saved now, as a call that saves it."""
        news, facts = dict(self._news), self._facts() if self.setup.state else {}
        return lambda: self._commit(news, facts)

    def _commit(self, news: dict[str, Any], facts: dict[str, Any], *journal: Any) -> None:
        if self.setup.state is None:
            return
        facts = facts | news
        if "report" in news:
            facts["report"] = news["report"].document()
        if "view" in news:
            facts["view"] = [news["view"][0].document(), _packed(news["view"][1])]
        self.setup.state.commit(facts, *journal)
        with self.lock:
            self._news = {name: value for name, value in self._news.items() if news.get(name) is not value}

    def _facts(self) -> dict[str, Any]:
        if not self.joined:
            return {"agent": self.setup.name}
        traffic, memory = self.traffic(), self.learner.situation.state
        core = {
            "tally": _packed(self.tally),
            "base": _packed(self.base) if self._base_is_kept else None,
            "decisions": self.decided,
            "policy": {name: _kept(np.asarray(values)) for name, values in memory.items()},
            "lineage": [self.lineage.seq, self.lineage.confirmed, dict(self.lineage.writers)],
            "last_sync": self.last_sync,
            "traffic": [traffic["syncs"], traffic["bytes_up"], traffic["bytes_down"]],
        }
        return {"agent": self.setup.name, "core": core}


def _packed(tally: Tally) -> bytes:
    return np.array(list(tally), dtype="<f8").tobytes()


def _tally(packed: bytes) -> Tally:
    return Tally(*np.frombuffer(packed, dtype="<f8").astype(float).reshape(3, -1))


def _kept(values: Array) -> list[Any]:
    return [values.dtype.str, values.shape, values.tobytes()]


def _array(dtype: str, shape: list[int], data: bytes) -> Array:
    return np.frombuffer(data, dtype=dtype).reshape(shape).copy()
