"""A live agent that pulls a source: it decides at its own pace, and syncs in the background."""

import time
from collections.abc import Callable
from threading import Event

from fedbandit_protocol.arrays import NO_ARM
from fedbandit_protocol.experiment.schedule import next_sync

from ..site.site import Site
from ..site.sync_thread import LAST_SYNC_SECONDS, SyncThread
from .lockstep import Watch
from .player import Player

_VIEW_SECONDS = 0.25
"""A source can give rewards far faster than a view returns, so a due sync gets this long to finish."""
_SAVE_SECONDS = 1.0


def play_live(site: Site, new_player: Callable[[], Player], stop: Event, watch: Watch) -> None:
    """Play to the horizon, until the source runs out, or until stopped; then report."""
    syncs = SyncThread(site)
    try:
        syncs.wait_for_first(LAST_SYNC_SECONDS, patient=False)
        _play(site, syncs, new_player, stop, watch)
        site.save()
        request = syncs.ask()
        while not stop.is_set():
            if syncs.wait(request, 0.1):
                return
        syncs.finish(LAST_SYNC_SECONDS)
    finally:
        syncs.stop()
        site.save()


def _play(site: Site, syncs: SyncThread, new_player: Callable[[], Player], stop: Event, watch: Watch) -> None:
    saved, session = time.monotonic(), site.session
    due = next_sync(site.experiment.spec.sync, site.experiment.decider.decided)
    player: Player | None = None
    stalled_at = -1  # the count of syncs when one last failed to finish in time: no more waiting until it rises
    while not (stop.wait(pause) if (pause := player and player.rewards.pause()) else stop.is_set()):
        with site.locked() as experiment:
            spec, t = experiment.spec, experiment.decider.decided + 1
            if player is None or player.spec is not spec:
                player = new_player()
            if spec.horizon is not None and t * player.gap > spec.horizon:
                return
            pulls = player.play(t * player.gap, t * player.gap)
            if experiment.reporter.has_new_surprise():
                syncs.ask()
        if pulls.arms.item() == NO_ARM:
            return
        watch(pulls)
        if t >= due and (spec.horizon is None or (t + 1) * player.gap <= spec.horizon):
            due = next_sync(spec.sync, t)
            answered = syncs.wait(syncs.ask(), _VIEW_SECONDS if session.syncs > stalled_at else 0, patient=False)
            stalled_at = stalled_at if answered else session.syncs
        if time.monotonic() > saved + _SAVE_SECONDS:
            site.save()
            saved = time.monotonic()
