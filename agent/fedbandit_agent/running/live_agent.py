"""A site that serves an application, with the two threads that keep it going: one syncs, the other saves."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

import numpy as np

from fedbandit_protocol.arrays import numbers
from fedbandit_protocol.errors import FedbanditError

from ..errors import StateError
from ..feeds import Feed
from ..site.site import Setup, Site
from ..sync.thread import LAST_SYNC_SECONDS, SyncThread

log = logging.getLogger("fedbandit")
_UPKEEP_SECONDS = 0.1
_FAILING_SPARES = 20
_MANY_UNKNOWN = 20
_OBJECTION_SECONDS = 1.0
"""How long an agent that has saved state gives the server to object to it."""


class LiveAgent:
    """If making one raises, `setup` is closed. Then call `wait_for_start`."""

    def __init__(self, setup: Setup, feeds: Sequence[Feed] = ()) -> None:
        with ExitStack() as on_failure:
            on_failure.callback(setup.close)
            self.site = site = Site(setup, feeds=feeds)
            on_failure.pop_all()
        self._restored, self._began, self._stop = site.joined, time.monotonic(), threading.Event()
        self._warned: set[str] = set()
        self.syncs = SyncThread(site, setup.link, setup.experiment, setup.name)
        site.sync_is_due = self.syncs.ask
        self._upkeep = threading.Thread(target=self._close_windows_and_save, name="fedbandit-upkeep", daemon=True)
        _running.add(site)
        self._upkeep.start()

    def wait_for_start(self, seconds: float, patient: bool) -> None:
        """Raise whatever the server has against it. Without saved state that takes until `seconds` after it was made,
        and ends at the first failure to reach the server unless `patient`."""
        until = self._began + (_OBJECTION_SECONDS if self._restored else seconds)
        self.syncs.wait_for_first(max(0.0, until - time.monotonic()), patient and not self._restored)

    def warnings(self) -> list[str]:
        ledger, dropped = self.site.experiment.ledger, self.site.log.dropped if self.site.log else 0
        found = [f"{dropped:,} lines of the decision log were dropped, as the disk failed"] * (dropped > 0)
        if (unknown := ledger.counts["unknown"]) >= max(_MANY_UNKNOWN, ledger.accepted / 10):
            found.append(
                f"{unknown:,} rewards name no decision of this agent's, and count for nothing. A reward must reach the "
                "agent that decided: if your application has several processes, let them share one sidecar"
            )
        return found

    def _log_new_warnings(self) -> None:
        for warning in self.warnings():
            if (kind := warning.partition(" ")[2]) not in self._warned:  # it begins with a count
                self._warned.add(kind)
                log.warning("%s", warning)

    def drain(self, seconds: float | None) -> dict[str, Any]:
        """Make no more decisions, give the open ones so long to close, close the rest early, and report."""
        site, reward = self.site, self.site.experiment.spec.reward
        site.draining, ledger = True, site.experiment.ledger
        until = time.monotonic() + (reward.window + reward.grace + LAST_SYNC_SECONDS if seconds is None else seconds)
        while ledger.awaits_more and time.monotonic() < until and not self._stop.wait(_UPKEEP_SECONDS):
            pass
        site.check_takes_rewards()
        with site.locked():
            cut_short = sum(ledger.pending)
            ledger.close_early(ledger.next)
        site.flush()
        return {"closed_early": cut_short, "reported": self.syncs.wait(self.syncs.ask(), 2 * LAST_SYNC_SECONDS)}

    def status(self) -> dict[str, Any]:
        site, session = self.site, self.site.session
        error = self.syncs.error or site.saver.error or (site.log and site.log.error)
        site.close_windows()
        with site.locked() as experiment:
            ledger, (counts, means, _) = experiment.ledger, experiment.learner.tally[0, 0]
            refused = {name: ledger.counts[name] for name in ("duplicate", "expired", "unknown", "ignored", "invalid")}
            return {
                "experiment": site.setup.experiment,
                "agent": site.setup.name,
                "revision": experiment.spec.revision,
                "arms": list(experiment.spec.arms),
                "counts": numbers(counts),
                "means": numbers(np.where(counts > 0, means, np.nan)),
                "decisions": experiment.decided,
                "pending": sum(ledger.pending),
                "rewards": {"accepted": ledger.accepted, **refused},
                "closed": {"silent": ledger.counts["silent"], "early": ledger.counts["early"]},
                "last_sync": session.last_sync and datetime.fromtimestamp(session.last_sync, UTC).isoformat(),
                "traffic": session.traffic() | {"measured": True},
                "error": None if error is None else str(error),
                "warnings": self.warnings(),
            }

    def close(self, seconds: float) -> None:
        """Try a last sync for so long, and save. With 0, do neither."""
        if (site := self.site).unusable:
            return
        site.unusable = FedbanditError("the agent is closed")
        self._stop.set()
        self._upkeep.join()
        try:
            if not (seconds and site.joined):
                self.syncs.stop()
                return
            site.close_windows()
            self._log_new_warnings()
            if not self.syncs.finish(seconds):
                fate = "stay in its state" if site.setup.state else "are lost, as it has no state"
                log.warning("%r could not make a last sync; any rewards since the one before %s", site.setup.name, fate)
            if waiting := site.experiment.ledger.rewards_waiting:
                fate = "if it starts again from its state" if site.setup.state else "never, as it has no state"
                log.warning(
                    "%r leaves %d accepted rewards behind, whose windows are open; they will count %s. "
                    "To stop an agent for good, drain it first",
                    *(site.setup.name, waiting, fate),
                )
            site.save()
            if site.log is not None:
                site.log.flush()
        finally:
            site.close()

    def _close_windows_and_save(self) -> None:
        """It is apart from the sync thread, which the network may hold up."""
        site, logged, pause = self.site, None, 0.0
        while not self._stop.wait(max(pause, _UPKEEP_SECONDS)):
            began = time.thread_time()
            if site.joined:
                site.close_windows()
                self._log_new_warnings()
            with suppress(StateError):  # it is in `saver.error`
                if site.has_unsaved or site.saver.error or (site.log and site.log.error):
                    site.save()
            # What cannot be saved piles up, and each try takes longer.
            pause = _FAILING_SPARES * (time.thread_time() - began) if site.saver.error else 0.0
            error = site.saver.error or site.superseded
            trouble = str(error) if error else None
            if trouble and trouble != logged:
                log.error("%s; rewards are refused", trouble)
            logged = trouble


_running: WeakSet[Site] = WeakSet()


def _after_fork() -> None:
    for site in _running:
        site.unusable = FedbanditError(
            "an agent cannot cross a fork; let worker processes share a sidecar, or give each its own name"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
