"""`Agent`: the live agent as an application uses it."""

import logging
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from numbers import Real
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from uuid import UUID

import numpy as np

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.parsing import check_agent_name, check_experiment_name, parse, whole_number_as_text
from fedbandit_protocol.experiment.sections import PrivacySpec
from fedbandit_protocol.experiment.times import instant

from .config.site_file import SiteSettings
from .deciding.ledger import Decision
from .errors import Unreachable
from .events import Status, checked_key
from .local_experiment import SiteOptions
from .policies import Policy
from .running.live_agent import LiveAgent
from .secrets import secret
from .site.site import Setup
from .storage.state import State
from .sync.connection import Connection
from .sync.thread import LAST_SYNC_SECONDS

logger = logging.getLogger("fedbandit")
_NUMBERS = (float, int, Real, np.bool_)
_AS_FLOAT: dict[object, float] = {0: 0.0, 1: 1.0}
"""Binary rewards share these two, which spares every open decision an object."""


class Agent:
    """One site in one live experiment. Use it as a context manager, or call `close`.

    `decide` and `reward` are safe from any thread, and wait for neither the network nor the disk, so a coroutine may
    call them directly. With `state`, what they did is on disk about a tenth of a second later, or once `flush` returns.

    It starts from its saved state if it has one, and otherwise waits up to `timeout` seconds for the server.
    `token` defaults to the variable FEDBANDIT_TOKEN. `policy` is your own class, if the experiment names it.
    `headers` are sent with each request, for a gateway that wants some. With `epsilon`, it joins only an experiment
    that has at least that much privacy.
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
        max_open: int = SiteOptions.max_open,
        decision_log: str | os.PathLike[str] | None = None,
        timeout: float = 30.0,
        headers: Mapping[str, str] | None = None,
        epsilon: float | None = None,
    ) -> None:
        self.experiment = experiment = check_experiment_name(str(whole_number_as_text(experiment)))
        self.name = name = check_agent_name(str(whole_number_as_text(name)))
        parse(SiteSettings, {"name": experiment, "min_batch": min_batch, "max_open": max_open})
        if epsilon is not None:
            parse(PrivacySpec, {"epsilon": epsilon})
        link = Connection(server, token or secret("FEDBANDIT_TOKEN"), Path(ca) if ca else None, headers)
        options = SiteOptions(policy, min_batch, max_open, serves_application=True, epsilon=epsilon)
        kept = None if state is None else State(Path(state), experiment)
        log = None if decision_log is None else Path(decision_log)
        self._live = LiveAgent(Setup(experiment, name, link, kept, options, decision_log=log))
        self._site, self._warned_of_zone = self._live.site, False
        try:
            self._live.wait_for_start(timeout, patient=True)
            if not self._site.joined:
                why = self._live.syncs.error or f"{link.address} did not answer in {timeout:g} seconds"
                raise Unreachable(f"{why}; an agent needs the server to start, until it has saved state")
        except BaseException:
            self._live.close(0)
            raise

    def decide(
        self,
        key: str | int | UUID | None = None,
        arms: Iterable[str | int] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Choose an arm, from `arms` if given, for a visitor with the features in `context`.

        Within its window, or for `sticky` seconds, a `key` gets the same decision again.
        """
        return self._site.decide(None if key is None else checked_key(key, "key"), arms, context)

    def reward(
        self,
        id: str | None = None,
        value: float | None = None,
        *,
        key: str | int | UUID | None = None,
        time: datetime | str | None = None,
        metric: str | None = None,
        event: str | int | UUID | None = None,
    ) -> Status:
        """Hand in a decision's reward, by its id or its key; `time` is when it happened.

        The first reward stands, unless the experiment has `combine = "sum"`. With `metric`, the value is that metric's.
        `event` names what happened, such as an order, so that a retry is known for a duplicate.

        The result is "accepted", "duplicate", "expired", "unknown" or "ignored" (an arm that this agent does not
        observe). A value that the experiment does not admit raises `InputError`.
        """
        number = (
            value if (kind := type(value)) is float else _AS_FLOAT.get(value) if kind is int or kind is bool else None
        )
        if number is None:
            number = _number(value)
        if type(id) is str and time is None and metric is None and event is None:  # Most have no more to check.
            return self._site.reward(id, None, number, None, None, None)
        if id is not None and not isinstance(id, str):
            raise InputError(f"a reward names its decision's id, which is text, not {shown(id)}")
        text = checked_key(key, "`id` or `key`") if id is None else None
        if metric is not None and not isinstance(metric, str):
            raise InputError(f"`metric` is a name, not {shown(metric)}")
        event = None if event is None else checked_key(event, "event")
        return self._site.reward(id, text, number, None if time is None else self._seconds(time), metric, event)

    def _seconds(self, time: datetime | str) -> float:
        if not isinstance(time, datetime):
            return instant(time if isinstance(time, str) else repr(time))
        if time.utcoffset() is None and not self._warned_of_zone:
            self._warned_of_zone = True
            logger.warning("a reward's time has no zone, so it is read as local time; use datetime.now(UTC)")
        return time.timestamp()

    def flush(self) -> None:
        """Wait until every decision and reward so far is on disk. From a coroutine, use `asyncio.to_thread`."""
        self._site.flush(log_too=True)

    def sync(self, timeout: float = 10.0) -> bool:
        """Sync now, and wait for it. False if the server could not be reached in time; the agent goes on trying."""
        return self._live.syncs.wait(self._live.syncs.ask(), timeout)

    def status(self) -> dict[str, Any]:
        """The agent's own tally, in the order of `arms`, with its open decisions, its syncs and any trouble."""
        return self._live.status()

    def drain(self, timeout: float | None = None) -> bool:
        """Before an agent stops for good: make no new decisions, wait for the open ones to close, and report them.

        It waits a whole window, or `timeout` seconds, and then closes the rest early. False if the server is away.
        """
        return bool(self._live.drain(timeout)["reported"])

    def close(self, timeout: float = LAST_SYNC_SECONDS) -> None:
        """Save, and try a last sync for at most `timeout` seconds."""
        self._live.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)


def _number(value: object) -> float:
    if not isinstance(value, _NUMBERS) and not hasattr(value, "as_integer_ratio"):
        raise InputError(f"a reward's value must be a number, not {shown(value)}")
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        raise InputError(f"a reward's size is at most {MAX_VALUE:g}") from None
