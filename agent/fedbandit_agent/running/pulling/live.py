"""A live agent that pulls a source: it decides at its own pace, and syncs in the background."""

import time
from collections.abc import Callable
from threading import Event, Lock

import numpy as np

from fedbandit_protocol.experiment.schedule import next_sync

from ...learning.learner import NO_ARM, Learner
from ...sync.session import Reporter
from ...sync.thread import LAST_SYNC_SECONDS, Syncer
from .lockstep import Watch
from .player import Player

_VIEW_SECONDS = 0.25
"""A source can give rewards far faster than a view returns, so a due sync gets this long to finish."""
_SAVE_SECONDS = 1.0


class _Turns:
    """A lock that its holder cannot take again while another thread waits for it."""

    def __init__(self) -> None:
        self._queue, self._lock = Lock(), Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def play_live(reporter: Reporter, seat: Callable[[Learner], Player], stop: Event, watch: Watch) -> None:
    """Play to the horizon, until the source runs out, or until stopped; then report.

    `seat` gives the player for a learner, anew with each revision.
    """
    site, syncer = reporter.site, Syncer(reporter)
    site.lock = _Turns()
    syncer.start()
    try:
        syncer.greet(LAST_SYNC_SECONDS)
        syncer.due = next_sync(site.spec.sync, site.decided)
        _play(reporter, syncer, seat, stop, watch)
        site.save()
        request = syncer.ask(0)
        while not stop.is_set():
            if syncer.wait(request, 0.1):
                return
        syncer.finish(LAST_SYNC_SECONDS)
    finally:
        syncer.stop()
        site.save()


def _play(reporter: Reporter, syncer: Syncer, seat: Callable[[Learner], Player], stop: Event, watch: Watch) -> None:
    site, saved = reporter.site, time.monotonic()
    player: Player | None = None
    stalled_at = -1  # the count of syncs when one last failed to finish in time: no more waiting until it rises
    while not (stop.wait(delay) if (delay := player and player.rewards.delay()) else stop.is_set()):
        with site.lock:
            spec, t = site.spec, site.decided + 1
            if player is None or player.learner is not site.learner:
                player = seat(site.learner)
                allowed = site.learner.situation.allowed
                if spec.finished is not None and allowed[0, 0, spec.arm_index[spec.finished]]:
                    allowed &= np.arange(len(spec.arms)) == spec.arm_index[spec.finished]
            gap = spec.agents[0].gap if spec.agents else 1
            if spec.horizon is not None and t * gap > spec.horizon:
                return
            pulls = player.play(t)
        if pulls[0][0, 0] == NO_ARM:
            return
        watch(t * gap, pulls)
        if t >= syncer.due and (spec.horizon is None or (t + 1) * gap <= spec.horizon):
            answered = syncer.wait(syncer.ask(t), _VIEW_SECONDS if site.syncs > stalled_at else 0, patient=False)
            stalled_at = stalled_at if answered else site.syncs
        if time.monotonic() > saved + _SAVE_SECONDS:
            site.save()
            saved = time.monotonic()
