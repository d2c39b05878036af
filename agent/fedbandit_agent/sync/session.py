"""One site's side of the sync protocol: joining, taking over its name, and exchanging a report for a view.

Every call is one attempt. After `Unreachable` it can be made again, whatever became of the request.
"""

import json
import logging
import secrets
import time
from collections.abc import Sequence
from urllib.parse import urlencode

from fedbandit_protocol.errors import FedbanditError, Problem
from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.messages import compact
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from ..errors import Superseded, Unreachable
from ..running.site import Site
from .client import JSON, REPLY_SECONDS, call, route, send

log = logging.getLogger("fedbandit")
_MEETING_SECONDS = 40.0
"""Longer than the server holds a reply for an open meeting."""
_TAKEOVER_TRIES = 4


class Reporter:
    def __init__(self, site: Site) -> None:
        self.site, self._plain = site, site.setup.plain
        self._link, self._experiment, self._name = site.setup.link, site.setup.experiment, site.setup.name
        self._sync_path = route(self._experiment, "agents", self._name, "sync")
        self.writer = secrets.token_hex(5)
        self.ready = False
        """Whether it has read the stored report that its next one will replace."""
        self._briefed = False
        self._replacing: Report | None = None
        self._taken = False
        """Whether the server has been seen to take one of this writer's reports."""
        self._in_doubt = False
        """Whether it may have taken one unseen."""
        self._base: Report | None = None
        self._held: View | None = None
        self._offer: str | None = site.setup.state.facts.get("offer") if site.setup.state else None
        """The token that it has asked to enrol with."""

    def join(self) -> None:
        """Read the briefing and the stored report. If the report has news, go on from it."""
        if not self._briefed:
            self._fetch_briefing()
        try:
            stored = parse_reply(Report, call(self._link, "GET", route(self._experiment, "agents", self._name)))
        except Problem as problem:
            if problem.kind != "no-report":
                raise
            stored = None
        if stored is not None and len(stored.counts) > len(self.site.spec.arms):
            self._fetch_briefing()
        with self.site.lock:
            if stored is not None and not self.site.lineage.holds(stored):
                self._go_on_from(stored)
        self._replacing, self._base, self.ready = stored, None, True

    def _go_on_from(self, stored: Report) -> None:
        outrun = self._replacing is not None and self._replacing.writer == stored.writer
        if self._taken or (self._in_doubt and not outrun):
            raise Superseded(
                f"another process now reports as {self._name!r} in {self._experiment!r}; each needs a name of its own"
            )
        log.info("going on from the report that the server holds for %r (seq %d)", self._name, stored.seq)
        self.site.adopt(stored)

    def sync(self) -> None:
        """Live: report the tally as it is now, and take the view."""
        site = self.site
        for _ in range(_TAKEOVER_TRIES):
            if not self.ready:
                self.join()
            with site.lock:
                sent = site.make_report(self.writer, site.lineage.seq + 1)
            if (view := self.exchange(sent)) is not None:
                if view.revision > site.spec.revision:
                    self._fetch_briefing()
                    with site.lock:
                        site.receive(view, sent)
                return
        raise Unreachable(f"another process keeps reporting as {self._name!r}")

    def exchange(self, sent: Tally, more_fields: Sequence[str] = ()) -> View | None:
        """Save the site's report, which holds `sent`, and send it. None means that there is no view yet: the meeting
        is still open or, if no longer `ready`, the stored report was not the expected one."""
        site = self.site
        assert site.report is not None
        replaces = None if self._replacing is None else self._replacing.seq
        fields = list(dict.fromkeys([*site.learner.policy.view_fields, *more_fields]))
        report = site.report.model_copy(
            update={"id": site.briefing.id, "writer": self.writer, "replaces": replaces, "fields": fields}
        )
        site.save()
        doubted, self._in_doubt = self._in_doubt, True
        try:
            view = self._post(report)
        except Problem as problem:
            self._in_doubt = doubted
            if problem.kind == "other-experiment":
                raise site.other_experiment() from None
            if problem.kind not in ("other-writer", "stale-report", "conflicting-report"):
                raise
            self.ready = self._briefed = False
            return None
        self._taken, self._replacing, self._base = True, None, report
        with site.lock:
            site.lineage.confirmed = report.seq
            if view is not None:
                self._held, site.last_sync, site.syncs = view, time.time(), site.syncs + 1
                if view.revision <= site.spec.revision:
                    site.receive(view, sent)
        return view

    def _post(self, report: Report) -> View | None:
        seconds = _MEETING_SECONDS if self.site.spec.sync.mode == "lockstep" else REPLY_SECONDS
        base, self._base = self._base, None  # after a failure the stored report is unknown
        if self._plain:
            body, media_type = json.dumps(report.document(), separators=(",", ":")).encode(), JSON
        else:
            body, media_type = compact.pack_report(report, base, self._held), compact.MEDIA_TYPE
        try:
            reply = send(self._link, "POST", self._sync_path, body, media_type, seconds)
        except Problem as problem:
            if problem.kind != "unknown-base" or base is None:
                raise
            return self._post(report)
        if reply.status == 202:
            return None
        try:
            if self._plain:
                return View.from_document(json.loads(reply.body))
            return compact.unpack_view(reply.body, report.fields or (), self._held)
        except (ValueError, TypeError, LookupError, AttributeError):
            self._held = None
            raise Unreachable(f"{self._link.address} answered a report with something other than a view") from None

    def _fetch_briefing(self) -> None:
        path = f"{route(self._experiment, 'spec')}?{urlencode({'agent': self._name})}"
        try:
            document = call(self._link, "GET", path)
        except Problem as refusal:
            if refusal.kind not in ("forbidden", "unauthenticated"):
                raise
            self._enrol(refusal)
            document = call(self._link, "GET", path)
        with self.site.lock:
            self.site.brief(document)
        self._briefed = True

    def _enrol(self, refusal: Problem) -> None:
        """The given token does not open this agent's name, so it may be an enrolment token: use the token that it
        was exchanged for earlier, or exchange it now."""
        state = self.site.setup.state
        kept = state.facts.get("token") if state else None
        given = self._link.token
        if kept and kept != given:
            self._link.token = kept
            return
        if refusal.kind != "forbidden":
            raise refusal
        # The agent makes its token and saves it first. One made by the server would be lost with the reply, or in a
        # crash, and the name would stay taken.
        token = self._offer = self._offer or "fb_" + secrets.token_urlsafe(24)
        self.site.keep("offer", token)
        try:
            call(self._link, "POST", route(self._experiment, "tokens"), {"agent": self._name, "token": token})
        except Problem as problem:
            if problem.kind == "name-taken":
                raise FedbanditError(
                    f"{problem}; an enrolled agent keeps its token in its state, and without that needs a new one"
                ) from None
            raise refusal from None
        self._link.token = token
        self.site.keep("token", token)
