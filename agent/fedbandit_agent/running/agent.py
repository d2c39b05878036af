"""`Agent`: the live agent as an application uses it."""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from numbers import Integral, Real
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from weakref import WeakSet

import numpy as np

from fedbandit_protocol.arrays import numbers
from fedbandit_protocol.errors import FedbanditError, InputError, shown
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.parsing import check_agent_name, check_experiment_name, parse, whole_number_as_text

from ..config.site_file import SiteSettings
from ..errors import StateError, Unreachable
from ..events import MAX_KEY, Status, instant
from ..learning.ledger import Decision
from ..learning.local_experiment import Desk
from ..policies import Policy
from ..secrets import secret
from ..storage.decision_log import DecisionLog
from ..storage.state import State
from ..sync.connection import Connection
from ..sync.session import Reporter
from ..sync.thread import LAST_SYNC_SECONDS, Syncer
from .site import Setup

log = logging.getLogger("fedbandit")
_TICK_SECONDS = 0.1
GREETING_SECONDS = 1.0
"""How long an agent that has saved state gives the server to object to it."""
_NUMBERS = (int, Real, np.bool_)
"""`int` is a `Real` too, but is found sooner."""


class Agent:
    """One site in one live experiment. Use it as a context manager, or call `close`.

    `decide` and `reward` are safe from any thread, and wait for neither the network nor the disk, so a coroutine may
    call them directly. With `state`, what they did is on disk about a tenth of a second later, or once `flush` returns.

    It starts from its saved state if it has one, and otherwise waits up to `timeout` seconds for the server.
    `token` defaults to the variable FEDBANDIT_TOKEN. `policy` is your own class, if the experiment names it.
    """

    def __init__(
        self,
        server: str,
        experiment: str,
        name: str | int,
        *,
        state: str | os.PathLike[str] | None = None,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        policy: type[Policy] | None = None,
        min_batch: int = 1,
        max_open: int = SiteSettings.model_fields["max_open"].default,
        decision_log: str | os.PathLike[str] | None = None,
        timeout: float = 30.0,
    ) -> None:
        experiment = check_experiment_name(str(whole_number_as_text(experiment)))
        name = check_agent_name(str(whole_number_as_text(name)))
        parse(SiteSettings, {"name": experiment, "min_batch": min_batch, "max_open": max_open})
        link = Connection(server, token or secret("FEDBANDIT_TOKEN"), Path(ca) if ca else None)
        kept = None if state is None else State(Path(state), experiment)
        self._start(Setup(experiment, name, link, kept, policy, min_batch), max_open, decision_log)
        try:
            restored = self._desk.joined
            self._syncer.greet(GREETING_SECONDS if restored else timeout, patient=not restored)
            if not self._desk.joined:
                why = self._syncer.error or f"{link.address} did not answer in {timeout:g} seconds"
                raise Unreachable(f"{why}; an agent needs the server to start, until it has saved state")
        except BaseException:
            self._shut(0)
            raise

    def _start(self, setup: Setup, max_open: int, log_path: str | os.PathLike[str] | None) -> None:
        self.experiment, self.name = setup.experiment, setup.name
        with ExitStack() as held:
            held.callback(setup.close)
            decisions = None if log_path is None else DecisionLog(Path(log_path), setup.experiment, setup.name)
            self._desk = Desk(setup, max_open, decisions)
            self._prepare()
            self._desk.restore()
            held.pop_all()
        self._lock, self._syncer = self._desk.lock, Syncer(Reporter(self._desk))
        self._unusable: str | None = None
        self._stop = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="fedbandit-keep", daemon=True)
        _running.add(self)
        self._syncer.start()
        self._keeper.start()

    def _prepare(self) -> None:
        """A subclass's moment before the state is read and any window can close."""

    def decide(self, key: str | int | None = None, arms: Iterable[str | int] | None = None) -> Decision:
        """Choose an arm, from `arms` if given. Within its window, a `key` gets the same decision again."""
        if key is not None and not (type(key) is str and key.isascii() and 0 < len(key) <= MAX_KEY):
            key = _key(key, "key")
        if self._unusable:
            raise FedbanditError(self._unusable)
        desk = self._desk
        with self._lock:
            decision = desk.decide(key, arms)
        if desk.t >= self._syncer.due:
            self._syncer.ask(desk.t)
        return decision

    def reward(
        self,
        id: str | None = None,
        value: float | None = None,
        *,
        key: str | int | None = None,
        time: datetime | str | None = None,
    ) -> Status:
        """Hand in a decision's reward, by its id or its key; `time` is when it happened. The first reward stands.

        The result is "accepted", "duplicate", "expired", "unknown" or "ignored" (an arm that this agent does not
        observe). A value that the experiment does not admit raises `InputError`.
        """
        if type(value) is not float:
            value = value + 0.0 if type(value) is int and 0 <= value <= 1 else _number(value)
        if type(id) is str:
            key = None
        elif id is not None:
            raise InputError(f"a reward names its decision's id, which is text, not {shown(id)}")
        else:
            key = _key(key, "`id` or `key`")
        if self._unusable or self._syncer.obstacle or self._desk.save_error:
            self._check_open()
        at = None if time is None else time.timestamp() if isinstance(time, datetime) else instant(time)
        with self._lock:
            return self._desk.reward(id, key, value, at)

    def _check_open(self) -> None:
        """Refuse a reward that could never be reported or saved."""
        if self._unusable:
            raise FedbanditError(self._unusable)
        if error := self._syncer.obstacle or self._desk.save_error:
            raise type(error)(str(error))

    def flush(self) -> None:
        """Wait until every decision and reward so far is on disk. From a coroutine, use `asyncio.to_thread`."""
        if self._unusable:
            raise FedbanditError(self._unusable)
        self._desk.save()

    def sync(self, timeout: float = 10.0) -> bool:
        """Sync now, and wait for it. False if the server could not be reached in time; the agent goes on trying."""
        return self._syncer.wait(self._syncer.ask(-1), timeout)

    def status(self) -> dict[str, Any]:
        """The agent's own tally, in the order of `arms`, with its open decisions, its syncs and any trouble."""
        desk = self._desk
        with self._lock:
            desk.tick()
            counts, means, _ = desk.tally
            ledger, error = desk.ledger, self._syncer.error or desk.save_error
            refused = {name: ledger.counts[name] for name in ("duplicate", "expired", "unknown", "ignored", "invalid")}
            return {
                "experiment": self.experiment,
                "agent": self.name,
                "revision": desk.spec.revision,
                "arms": list(desk.spec.arms),
                "counts": numbers(counts),
                "means": numbers(np.where(counts > 0, means, np.nan)),
                "decisions": desk.t,
                "pending": sum(ledger.pending),
                "rewards": {"accepted": ledger.accepted, **refused},
                "closed": {"silent": ledger.counts["silent"], "early": ledger.counts["early"]},
                "last_sync": desk.last_sync and datetime.fromtimestamp(desk.last_sync, UTC).isoformat(),
                "traffic": desk.traffic() | {"measured": True},
                "error": None if error is None else str(error),
            }

    def close(self, timeout: float = LAST_SYNC_SECONDS) -> None:
        """Save, and try a last sync for at most `timeout` seconds."""
        self._shut(timeout)

    def _shut(self, seconds: float) -> None:
        if self._unusable:
            return
        self._unusable = "the agent is closed"
        self._stop.set()
        self._keeper.join()
        desk = self._desk
        try:
            if not (seconds and desk.joined):
                self._syncer.stop()
                return
            with self._lock:
                desk.tick()
            if not self._syncer.finish(seconds):
                fate = "stay in its state" if desk.setup.state else "are lost, as it has no state"
                log.warning("%r could not make a last sync; any rewards since the one before %s", self.name, fate)
            desk.save()
        finally:
            desk.setup.close()

    def _keep(self) -> None:
        """Close windows and save, apart from the syncer, which the network may hold up."""
        desk, told = self._desk, None
        while not self._stop.wait(_TICK_SECONDS):
            with self._lock:
                unsaved = desk.joined and desk.tick()
            try:
                if unsaved or desk.save_error:
                    desk.save()
            except StateError:
                pass  # it is in `save_error`
            error = desk.save_error or self._syncer.obstacle
            trouble = str(error) if error else None
            if trouble and trouble != told:
                log.error("%s; rewards are refused", trouble)
            told = trouble

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)


def _key(key: object, what: str) -> str:
    text = str(key) if isinstance(key, Integral) and not isinstance(key, bool) else key
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY:
        raise InputError(f"the {what} must be a whole number or 1 to {MAX_KEY:,} characters, not {shown(key)}")
    return text.encode(errors="backslashreplace").decode()


def _number(value: object) -> float:
    if not isinstance(value, _NUMBERS) and not hasattr(value, "as_integer_ratio"):
        raise InputError(f"a reward's value must be a number, not {shown(value)}")
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        raise InputError(f"a reward's size is at most {MAX_VALUE:g}") from None


_running: WeakSet[Agent] = WeakSet()


def _after_fork() -> None:
    for agent in _running:
        agent._unusable = (
            "an agent cannot cross a fork; let worker processes share a sidecar, or give each its own name"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
