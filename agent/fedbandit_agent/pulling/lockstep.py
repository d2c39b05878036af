"""A lockstep agent: play the rounds up to a meeting, attend it, and go on with its view."""

from collections.abc import Callable
from itertools import islice
from threading import Event

from fedbandit_protocol.experiment.schedule import meetings
from fedbandit_protocol.messages.view import View

from ..errors import Stopped, Superseded
from ..site.site import Site
from ..site.syncer import Syncer
from ..sync.client import patiently
from .player import Player, Pulls

Watch = Callable[[Pulls], None]
"""It is told of all pulls."""


def play_lockstep(site: Site, syncer: Syncer, player: Player, stop: Event, watch: Watch, supply: float | None) -> int:
    """Play to the horizon, or until the view counts `supply` rewards, and give the last round.

    An agent resumes by repeating its last report, and what follows is the same as if it had never stopped. No other
    thread uses the site.
    """
    experiment, spec, t = site.experiment, site.experiment.spec, None
    resumed = 0 if experiment.report is None else experiment.report.seq
    for seq, meeting in islice(enumerate(meetings(spec.sync, spec.horizon)), resumed, None):
        if t is not None or experiment.report is None:
            for pulls in player.opening() if t is None else ():
                watch(pulls)
            round = ((t or 0) // player.gap + 1) * player.gap
            while round <= meeting:
                if stop.wait(pause) if (pause := player.rewards.pause()) else stop.is_set():
                    raise Stopped
                watch(pulls := player.play(round, meeting))
                round = pulls.rounds[-1] + player.gap
            experiment.make_report(seq, meeting)
        view, t = _attend(site, syncer, stop, () if supply is None else ("counts",)), meeting
        if supply is not None and view["counts"].sum() >= supply:
            break
    site.save()
    return t or 0


def _attend(site: Site, syncer: Syncer, stop: Event, more_fields: tuple[str, ...]) -> View:
    while (view := patiently(lambda: syncer.exchange(None, more_fields), stop)) is None:
        if not site.session.ready:
            made = site.experiment.report
            patiently(syncer.join, stop)
            if site.experiment.report is not made:
                raise Superseded(f"another process now reports as {site.setup.name!r}; each needs a name of its own")
    return view
