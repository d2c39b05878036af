"""`Agent`: the public calls with their checks, and the background threads. The sidecar serves these too."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import UUID
from weakref import WeakSet

from fedbandit_protocol.errors import FedbanditError, InputError, shown
from fedbandit_protocol.experiment.parsing import check_agent_name, check_experiment_name, parse, whole_number_as_text
from fedbandit_protocol.experiment.sections import PrivacySpec
from fedbandit_protocol.experiment.times import instant

from .config.site_file import SiteSettings
from .deciding.decider import Decision
from .errors import Unreachable
from .local_experiment import SiteOptions
from .policies import Policy
from .rewards import Reward, Status, checked_key, checked_number
from .secrets import secret
from .site.feed_thread import FeedThread
from .site.setup import Setup
from .site.site import Site
from .site.status import status_of
from .site.sync_thread import LAST_SYNC_SECONDS, SyncThread
from .site.upkeep import UpkeepThread
from .storage.state import State
from .sync.connection import Connection

log = logging.getLogger("fedbandit")
_OBJECTION_SECONDS = 1.0
"""How long an agent that has saved state gives the server to object to it."""
_DRAIN_POLL_SECONDS = 0.1
_running_sites: WeakSet[Site] = WeakSet()


class Drained(NamedTuple):
    closed_early: int
    reported: bool
    left: int
    """The rewards that no report holds, as `min_batch` keeps them back."""


class Agent:
    """One site in one live experiment. Use it as a context manager, or call `close`.

    `decide` and `reward` are safe from any thread, and wait for neither the network nor the disk, so a coroutine may
    call them directly. With `state`, what they did is on disk about a tenth of a second later, or once `flush` returns.

    It starts from its saved state if it has one, and otherwise waits up to `timeout` seconds for the server.
    `token` defaults to the variable FEDBANDIT_TOKEN. `policy` is your own class, if the experiment names it.
    `headers` are sent with each request, for a gateway that wants some. With `epsilon`, it joins only an experiment
    that has at least that much privacy. Agents that give one `site` count as one, and pool what they learn.
    """

    def __init__(
        self,
        server: str,
        experiment: str,
        name: str | int,
        *,
        site: str | int | None = None,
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
        experiment = check_experiment_name(str(whole_number_as_text(experiment)))
        name = check_agent_name(str(whole_number_as_text(name)))
        site = None if site is None else check_agent_name(str(whole_number_as_text(site)))
        parse(SiteSettings, {"name": experiment, "min_batch": min_batch, "max_open": max_open})
        if epsilon is not None:
            parse(PrivacySpec, {"epsilon": epsilon})
        link = Connection(server, token or secret("FEDBANDIT_TOKEN"), Path(ca) if ca else None, headers)
        options = SiteOptions(policy, min_batch, max_open, serves_application=True, epsilon=epsilon, site=site)
        kept = None if state is None else State(Path(state), experiment)
        log_path = None if decision_log is None else Path(decision_log)
        self._start(Setup(experiment, name, link, kept, options, decision_log=log_path))
        try:
            self.wait_for_server(timeout, patient=True)
            if not self.site.joined:
                why = self.syncs.error or f"{link.address} did not answer in {timeout:g} seconds"
                raise Unreachable(f"{why}; an agent needs the server to start, until it has saved state")
        except BaseException:
            self.close(0)
            raise

    @classmethod
    def from_setup(cls, setup: Setup) -> Self:
        """An agent that has not waited for its server, so that a sidecar's can wait together in `wait_for_server`."""
        agent = cls.__new__(cls)
        agent._start(setup)
        return agent

    def _start(self, setup: Setup) -> None:
        with ExitStack() as on_failure:
            on_failure.callback(setup.close)
            self.site = site = Site(setup)
            on_failure.pop_all()
        _running_sites.add(site)
        self.experiment, self.name = setup.experiment, setup.name
        self._started_at, self._started_from_state, self._warned_of_zone = time.monotonic(), site.joined, False
        self._stop = threading.Event()
        self.syncs, self._upkeep = SyncThread(site), UpkeepThread(site, self._stop)
        self._feeds = [FeedThread(site, *pair, self._stop) for pair in zip(setup.feeds, site.feeds.names, strict=True)]

    def wait_for_server(self, seconds: float, patient: bool) -> None:
        """Raise whatever the server has against this agent, and then begin to follow the feeds.

        Without saved state it waits until `seconds` after the start; unless `patient`, only until a first failure.
        """
        until = self._started_at + (_OBJECTION_SECONDS if self._started_from_state else seconds)
        try:
            self.syncs.wait_for_first(max(0.0, until - time.monotonic()), patient and not self._started_from_state)
        finally:
            for feed in self._feeds:
                feed.thread.start()

    def decide(
        self,
        key: str | int | UUID | None = None,
        arms: Iterable[str | int] | None = None,
        context: Mapping[str, Any] | None = None,
        exclude: Iterable[str | int] | None = None,
    ) -> Decision:
        """Choose an arm, from `arms` if given, for a visitor with the features in `context`.

        Within its window, or for `sticky` seconds, a `key` gets the same decision again. To try again after a
        failure, name the arms that have failed in `exclude`: that is a new decision among the rest.
        """
        decision = self.site.decide(None if key is None else checked_key(key, "key"), arms, context, exclude)
        self.syncs.ask_if_due()
        return decision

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
        number = checked_number(value)
        if id is not None and not isinstance(id, str):
            raise InputError(f"a reward names its decision's id, which is text, not {shown(id)}")
        if metric is not None and not isinstance(metric, str):
            raise InputError(f"`metric` is a name, not {shown(metric)}")
        key = checked_key(key, "`id` or `key`") if id is None else None
        event = None if event is None else checked_key(event, "event")
        return self.site.reward(Reward(id, key, number, None if time is None else self._seconds(time), metric, event))

    def _seconds(self, moment: datetime | str) -> float:
        if not isinstance(moment, datetime):
            return instant(moment if isinstance(moment, str) else repr(moment))
        if moment.utcoffset() is None and not self._warned_of_zone:
            self._warned_of_zone = True
            log.warning("a reward's time has no zone, so it is read as local time; use datetime.now(UTC)")
        return moment.timestamp()

    def flush(self) -> None:
        """Wait until every decision and reward so far is on disk. From a coroutine, use `asyncio.to_thread`."""
        self.site.flush(log_too=True)

    def sync(self, timeout: float = 10.0) -> bool:
        """Sync now, and wait for it. False if the server could not be reached in time; the agent goes on trying."""
        return self.syncs.wait(self.syncs.ask(), timeout)

    def status(self) -> dict[str, Any]:
        """The agent's own tally, in the order of `arms`, with its open decisions, its syncs and any trouble."""
        return status_of(self.site, self.syncs.error) | {"feeds": [feed.status() for feed in self._feeds]}

    def drain(self, timeout: float | None = None) -> bool:
        """Before an agent stops for good: make no new decisions, wait for the open ones to close, and report them.

        It waits a whole window, or `timeout` seconds, and then closes the rest early. False if the server is away.
        """
        return self.drain_and_count(timeout).reported

    def drain_and_count(self, timeout: float | None) -> Drained:
        experiment = self.site.experiment
        experiment.decider.draining, reward = True, experiment.spec.reward
        until = time.monotonic() + (reward.window + reward.grace + LAST_SYNC_SECONDS if timeout is None else timeout)
        while experiment.ledger.awaits_more and time.monotonic() < until:
            if self._stop.wait(_DRAIN_POLL_SECONDS):  # The windows stay open, for a later run to go on with.
                raise FedbanditError("the agent was closed while it drained")
        self.site.check_takes_rewards()
        closed_early = self.site.close_all_windows()
        self.site.flush()
        reported = self.sync(2 * LAST_SYNC_SECONDS)
        with self.site.locked():
            left = experiment.rewards_not_in_report
        if left and reported:
            log.warning("%r keeps %d rewards back, as they are fewer than min_batch for their arms", self.name, left)
        return Drained(closed_early, reported, left)

    def close(self, timeout: float = LAST_SYNC_SECONDS) -> None:
        """Save, and try a last sync for at most `timeout` seconds. With no state, the open windows end now."""
        if (site := self.site).unusable:
            return
        self._stop.set()
        for feed in self._feeds:
            if feed.thread.is_alive():
                feed.thread.join(LAST_SYNC_SECONDS)
        site.unusable = FedbanditError("the agent is closed")
        self._upkeep.join()
        try:
            if site.joined and timeout:
                self._last_sync(timeout)
            self.syncs.stop()
            if site.joined:
                site.save()
                if site.log is not None:
                    site.log.flush()
        finally:
            site.close()

    def _last_sync(self, seconds: float) -> None:
        has_state = self.site.setup.state is not None
        self._upkeep.close_windows()
        if not has_state:
            self.site.close_all_windows()
        if not self.syncs.finish(seconds):
            fate = "stay in its state" if has_state else "are lost, as it has no state"
            log.warning("%r could not make a last sync; any rewards since the one before %s", self.name, fate)
        if waiting := self.site.experiment.ledger.rewards_waiting:
            log.warning(
                "%r leaves %d accepted rewards behind, whose windows are open; they will count if it starts again "
                "from its state. To stop an agent for good, drain it first",
                *(self.name, waiting),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


def _after_fork() -> None:
    for site in _running_sites:
        site.unusable = FedbanditError(
            "an agent cannot cross a fork; let worker processes share a sidecar, or give each its own name"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
