"""A lockstep agent: play the rounds up to a meeting, attend it, and go on with its view."""

from collections.abc import Callable
from itertools import islice
from threading import Event

from fedbandit_protocol.experiment.schedule import meetings
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from ...errors import Superseded
from ...sync.client import Stopped, patiently
from ...sync.session import Reporter
from .player import Player, Pulls

Watch = Callable[[int, Pulls], None]
"""Told of each pull, with its round."""


def play_lockstep(reporter: Reporter, player: Player, stop: Event, watch: Watch, supply: float | None = None) -> int:
    """Play to the horizon, or until the view counts `supply` rewards, and give the last round.

    An agent resumes by repeating its last report, and what follows is the same as if it had never stopped.
    """
    site = reporter.site
    spec, gap = site.spec, site.spec.agents[0].gap if site.spec.agents else 1
    resumed = 0 if site.report is None else site.report.seq
    t = None
    for seq, meeting in islice(enumerate(meetings(spec.sync, spec.horizon)), resumed, None):
        if t is None and site.report is not None:
            sent = site.tally_of(site.report)
            site.sending(reporter.writer, seq)
        else:
            if t is None:
                for pulls in player.opening():
                    watch(0, pulls)
            for played in range((t or 0) + 1, meeting + 1):
                if stop.wait(delay) if (delay := player.rewards.delay()) else stop.is_set():
                    raise Stopped
                if played % gap == 0:
                    watch(played, player.play(played))
            sent = site.make_report(reporter.writer, seq)
        view = _attend(reporter, sent, stop, () if supply is None else ("counts",))
        t = meeting
        if supply is not None and view["counts"].sum() >= supply:
            break
    site.save()
    return t or 0


def _attend(reporter: Reporter, sent: Tally, stop: Event, more_fields: tuple[str, ...]) -> View:
    site = reporter.site
    while (view := patiently(lambda: reporter.exchange(sent, more_fields), stop)) is None:
        if not reporter.ready:
            made = site.report
            patiently(reporter.join, stop)
            if site.report is not made:
                raise Superseded(f"another process now reports as {site.setup.name!r}; each needs a name of its own")
    return view
