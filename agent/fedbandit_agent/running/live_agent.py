"""A site that serves an application, with the two threads that keep it going: one syncs, the other saves."""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

import numpy as np

from fedbandit_protocol.arrays import numbers
from fedbandit_protocol.errors import FedbanditError

from ..errors import StateError
from ..sync.thread import SyncThread
from .site import Setup, Site

log = logging.getLogger("fedbandit")
_UPKEEP_SECONDS = 0.1
_OBJECTION_SECONDS = 1.0
"""How long an agent that has saved state gives the server to object to it."""


class LiveAgent:
    """It waits for its first sync, to raise whatever the server has against it. Without saved state that takes at most
    `seconds`, and ends at the first failure to reach the server unless `patient`. If it raises, `setup` is closed."""

    def __init__(self, setup: Setup, seconds: float, patient: bool, feeds: Iterable[str] = ()) -> None:
        with ExitStack() as on_failure:
            on_failure.callback(setup.close)
            self.site = site = Site(setup, lambda: self.syncs.ask(), feeds)
            on_failure.pop_all()
        restored, self._stop = site.joined, threading.Event()
        self.syncs: SyncThread = SyncThread(site.sync, lambda: site.experiment.spec.sync.interval, setup.link)
        self._upkeep = threading.Thread(target=self._close_windows_and_save, name="fedbandit-upkeep", daemon=True)
        _running.add(site)
        self._upkeep.start()
        try:
            self.syncs.wait_for_first(_OBJECTION_SECONDS if restored else seconds, patient and not restored)
        except BaseException:
            self.close(0)
            raise

    def status(self) -> dict[str, Any]:
        site, session, error = self.site, self.site.session, self.syncs.error or self.site.save_error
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
            if not self.syncs.finish(seconds):
                fate = "stay in its state" if site.setup.state else "are lost, as it has no state"
                log.warning("%r could not make a last sync; any rewards since the one before %s", site.setup.name, fate)
            site.save()
        finally:
            site.setup.close()

    def _close_windows_and_save(self) -> None:
        """It is apart from the sync thread, which the network may hold up."""
        site, logged = self.site, None
        while not self._stop.wait(_UPKEEP_SECONDS):
            if site.joined:
                site.close_windows()
            try:
                if site.has_unsaved or site.save_error:
                    site.save()
            except StateError:
                pass  # it is in `save_error`
            error = site.save_error or site.superseded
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
