"""One process's side of the sync protocol: enrolling, taking over its name, and exchanging a report for a view.

Every call is one attempt. After `Unreachable` it can be made again, whatever became of the request.
"""

import json
import logging
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any
from urllib.parse import urlencode

from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import FedbanditError, InputError, Problem
from fedbandit_protocol.experiment.parsing import M, parse_reply
from fedbandit_protocol.messages import compact
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View

from ..errors import Superseded, Unreachable
from .client import JSON, REPLY_SECONDS, call, route, send
from .connection import Connection

log = logging.getLogger("fedbandit")
_MEETING_SECONDS = 40.0
"""Longer than the server holds a reply for an open meeting."""
_REASONS_TO_JOIN_AGAIN = ("other-writer", "stale-report", "conflicting-report", "other-experiment", "other-spec")

_WRITERS = 16


@dataclass
class KnownReports:
    """Which of the reports stored under an agent's name its own statistics already hold. It is saved with them."""

    seq: int = -1
    """Of the last report made. A report is saved before it is sent, so no seq ever stands for two reports."""
    confirmed: int = -1
    """The highest seq that the server is known to have stored, and that the statistics hold."""
    writers: dict[str, int] = field(default_factory=dict)
    """The latest writers whose reports the statistics hold, each with its last such seq."""

    def holds(self, stored: Report) -> bool:
        """False means that the report has news, from another process or from after this state was copied."""
        return stored.seq < self.confirmed or stored.seq <= self.writers.get(stored.writer or "", -1)

    def add(self, writer: str, seq: int) -> None:
        self.seq = max(self.seq, seq)
        self.writers.pop(writer, None)
        self.writers[writer] = seq
        if len(self.writers) > _WRITERS:
            del self.writers[next(iter(self.writers))]


class Session:
    """`saved` is what an earlier session's `saved` gave, or is empty. With `plain`, it syncs in JSON."""

    def __init__(self, link: Connection, experiment: str, agent: str, plain: bool, saved: Mapping[str, Any]) -> None:
        self._link, self._experiment, self._agent, self._plain = link, experiment, agent, plain
        self._sync_path = route(experiment, "agents", agent, "sync")
        self.writer = secrets.token_hex(5)
        self.known = KnownReports(*saved.get("known", ()))
        self.last_sync: float | None = saved.get("last_sync")
        self.syncs, up, down = saved.get("traffic", (0, 0, 0))
        self._bytes_before = up - link.bytes_up, down - link.bytes_down
        self._offered_token: str | None = saved.get("offer")
        self._enrolled_token: str | None = saved.get("token")
        self.briefed = self.ready = False
        """Whether it has read the briefing; and the stored report, which its next one will replace."""
        self._replacing: Report | None = None
        self._accepted = False
        """Whether the server has been seen to take one of this writer's reports."""
        self._maybe_accepted = False
        self._base: Report | None = None
        self._held: View | None = None
        """The report and the view that the compact form sends changes to."""

    def saved(self) -> dict[str, Any]:
        tokens = {"offer": self._offered_token, "token": self._enrolled_token}
        traffic = list(self.traffic().values())
        return {"known": astuple(self.known), "last_sync": self.last_sync, "traffic": traffic} | tokens

    def traffic(self) -> dict[str, int]:
        up, down = self._bytes_before
        for link in (self._link, *self._link.others):
            up, down = up + link.bytes_up, down + link.bytes_down
        return {"syncs": self.syncs, "bytes_up": up, "bytes_down": down}

    def fetch_briefing(self, save: Callable[[], None]) -> Briefing:
        """`save` puts `saved` on disk, should the agent have to enrol."""
        path = f"{route(self._experiment, 'spec')}?{urlencode({'agent': self._agent, 'release': RELEASE})}"
        try:
            document = call(self._link, "GET", path)
        except Problem as refusal:
            if refusal.kind not in ("forbidden", "unauthenticated"):
                raise
            self._enrol(refusal, save)
            document = call(self._link, "GET", path)
        return self._parsed(Briefing, document)

    def _parsed(self, model: type[M], document: object) -> M:
        try:
            return parse_reply(model, document)
        except InputError as error:
            raise Unreachable(f"{self._link.address} answered, but not as a fedbandit server does: {error}") from None

    def _enrol(self, refusal: Problem, save: Callable[[], None]) -> None:
        """The given token does not open this agent's name, so it may be an enrolment token: use the token that it
        was exchanged for earlier, or exchange it now."""
        if self._enrolled_token not in (None, self._link.token):
            self._link.token = self._enrolled_token
            return
        if refusal.kind != "forbidden":
            raise refusal
        # The agent makes its token and saves it first. One made by the server would be lost with the reply, or in a
        # crash, and the name would stay taken.
        token = self._offered_token = self._offered_token or "fb_" + secrets.token_urlsafe(24)
        save()
        try:
            call(self._link, "POST", route(self._experiment, "tokens"), {"agent": self._agent, "token": token})
        except Problem as problem:
            if problem.kind == "name-taken":
                raise FedbanditError(
                    f"{problem}; an enrolled agent keeps its token in its state, and without that needs a new one"
                ) from None
            raise refusal from None
        self._link.token = self._enrolled_token = token
        save()

    def fetch_stored_report(self) -> Report | None:
        try:
            return self._parsed(Report, call(self._link, "GET", route(self._experiment, "agents", self._agent)))
        except Problem as problem:
            if problem.kind != "no-report":
                raise
            return None

    def take_over(self, stored: Report | None) -> Report | None:
        """Get ready to replace the stored report. It is given back if it has news, which the caller must adopt."""
        news = None if stored is None or self.known.holds(stored) else stored
        if news is not None:
            # If the same writer has merely reported again since the last look, no report of ours came in between.
            outrun = self._replacing is not None and self._replacing.writer == news.writer
            if self._accepted or (self._maybe_accepted and not outrun):
                raise Superseded(
                    f"another process now reports as {self._agent!r} in {self._experiment!r}; "
                    "each needs a name of its own"
                )
            log.info("going on from the report that the server holds for %r (seq %d)", self._agent, news.seq)
            self.known.add(news.writer or "", news.seq)
            self.known.confirmed = news.seq
        self._replacing, self._base, self.ready = stored, None, True
        return news

    def send(self, report: Report, briefing: Briefing, fields: Sequence[str]) -> View | None:
        """None means that there is no view yet: the meeting is still open or, if the session is no longer `ready`, the
        stored report was not the expected one."""
        replaces = None if self._replacing is None else self._replacing.seq
        envelope = {"id": briefing.id, "tag": briefing.tag, "release": RELEASE, "writer": self.writer}
        report = report.model_copy(update=envelope | {"replaces": replaces, "fields": list(fields)})
        if self._held is not None and self._held.fields.keys() != set(fields):  # as a revision may bring about
            self._held = None
        before, self._maybe_accepted = self._maybe_accepted, True
        try:
            view = self._post(report, _MEETING_SECONDS if briefing.spec.sync.mode == "lockstep" else REPLY_SECONDS)
        except Problem as problem:
            self._maybe_accepted = before
            if problem.kind not in _REASONS_TO_JOIN_AGAIN:
                raise
            self.ready = self.briefed = False
            return None
        self._accepted, self._replacing, self._base, self.known.confirmed = True, None, report, report.seq
        if view is not None:
            self._held, self.last_sync, self.syncs = view, time.time(), self.syncs + 1
        return view

    def _post(self, report: Report, seconds: float) -> View | None:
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
            return self._post(report, seconds)
        if reply.status_code == 202:
            return None
        try:
            if self._plain:
                return View.from_document(reply.json())
            return compact.unpack_view(reply.content, report.fields or (), self._held)
        except (ValueError, TypeError, LookupError, AttributeError):
            self._held = None
            raise Unreachable(f"{self._link.address} answered a report with something other than a view") from None
