"""The steps of a sync: joining, making a report, saving before it is sent, and taking the view."""

from collections.abc import Sequence

from fedbandit_protocol.messages.view import View

from ..errors import Superseded, Unreachable
from .site import Progress, Site

_TAKEOVER_TRIES = 4


class Syncer:
    """It is for one thread at a time. Each call is one attempt, which may be made again after `Unreachable`."""

    def __init__(self, site: Site) -> None:
        self._site, self._session = site, site.session
        self._reported_progress: Progress | None = None

    def join(self) -> None:
        """Read the briefing and the stored report. If the report has news, go on from it."""
        if not self._session.briefed:
            self._read_briefing()
        stored = self._session.fetch_stored_report()
        if stored is not None and len(stored.counts) > len(self._site.experiment.spec.arms):
            self._read_briefing()
        with self._site.locked() as experiment:
            if news := self._session.take_over(stored):
                experiment.adopt(news)

    def _read_briefing(self) -> None:
        self._session.briefed = False
        self._site.brief(self._session.fetch_briefing(self._site.save))
        self._session.briefed = True

    def sync(self) -> None:
        """Live: report the statistics as they are now, and take the view."""
        try:
            for _ in range(_TAKEOVER_TRIES):
                if not (self._session.ready and self._session.briefed):
                    self.join()
                if self.exchange(self._session.known.seq + 1) is not None:
                    return
        except Superseded as error:
            self._site.superseded = error
            raise
        raise Unreachable(f"another process keeps reporting as {self._site.setup.name!r}")

    def exchange(self, seq: int | None, more_fields: Sequence[str] = ()) -> View | None:
        """Make the report `seq`, or with None repeat the last one; save it, send it, and take the view if one comes."""
        site, session = self._site, self._session
        with site.locked() as experiment:
            if seq is not None:
                experiment.make_report(seq, site.clock.now())
            report, briefing, progress = experiment.report, experiment.briefing, self._reportable_progress()
            assert report is not None
            session.known.add(session.writer, report.seq)
            site.has_sent = True
        site.save()
        fields = list(dict.fromkeys([*experiment.learner.view_fields, *more_fields]))
        if (view := session.send(report, briefing, fields)) is None:
            return None
        with site.locked():
            experiment.settle()
        if view.revision != briefing.spec.revision:
            self._read_briefing()
            site.sync_is_due = True  # so that the server sees it has been followed, and answers for the new settings
        with site.locked():
            experiment.take_view(view)
        self._reported_progress = progress
        return view

    @property
    def has_news(self) -> bool:
        """Whether anything has happened since the last report that the server has answered."""
        return self._reportable_progress() != self._reported_progress

    def _reportable_progress(self) -> Progress:
        """Under privacy, that a reward has come must not show in when a sync is made."""
        progress = self._site.progress()
        rewards = 0 if self._site.experiment.spec.privacy else progress.rewards
        return Progress(progress.decisions, progress.closed_windows, rewards)
