"""The sync: the rules by which a report is taken or refused, and its answer."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import Problem
from fedbandit_protocol.experiment.parsing import encode, natural_key, parse_json
from fedbandit_protocol.messages.compact import CompactReport, unpack_report
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import FIELDS, OWN_SITE, PLAIN_FIELDS, View
from fedbandit_protocol.reports.validation import check_report

from ..model.experiment import ExperimentState
from ..model.member import Member
from .transaction import Deferred, Transaction

_NAMED = 20
"""Awaited agents that a 202 names."""


class RateLimit(NamedTuple):
    """Live syncs of one agent at one replica."""

    per_second: float
    burst: int


class Reply(NamedTuple):
    """The answer to a sync."""

    status: int
    body: bytes
    counted: int = 0
    """The bytes on the wire that were committed for it in advance."""


@dataclass(frozen=True, slots=True)
class Waiting:
    """A stored report whose meeting is still open."""

    id: str
    seq: int
    request: "ViewRequest"

    def reply(self, experiment: ExperimentState) -> Reply | None:
        """The answer, once the meeting has closed and that is committed."""
        view = experiment.meetings.view(self.seq) if experiment.meetings else None
        return None if view is None else self.request.answer(experiment, view)


class ViewRequest(NamedTuple):
    """The form in which an agent wants its view."""

    fields: tuple[str, ...]
    compact: bool
    held: int | None

    def answer(self, experiment: ExperimentState, view: View, site: dict[str, Any] | None = None) -> Reply:
        if self.compact:
            return Reply(200, experiment.view_packer.pack(view, self.fields, self.held, site))
        document = view.document([name for name in FIELDS if name in self.fields])
        if site:
            document["statistics"] = document.get("statistics", {}) | {OWN_SITE: site}
        return Reply(200, encode(document))

    def size_on_wire(self, body: bytes) -> int:
        media_type = "" if self.compact else "content-type: application/json\r\n"
        return len(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n{media_type}\r\n") + len(body)


def read_report(body: bytes, *, compact: bool) -> Report | CompactReport:
    return unpack_report(body) if compact else parse_json(Report, body)


def sync(
    transaction: Transaction,
    agent: str,
    sent: Report | CompactReport,
    limit: RateLimit | None = None,
    received: int = 0,
) -> Any:
    """The job of a sync. It results in a `Reply`, or in `Waiting`, after which the same job may be run again.

    `received` is the request's size on the wire, if measured. It is committed with the report, as is a `Reply`'s size.
    """
    experiment = transaction.experiment
    part = sent if isinstance(sent, Report) else sent.report
    if part.id is not None and part.id != experiment.id:
        name = transaction.name
        raise Problem("other-experiment", f"the report is for an earlier or another experiment named {name!r}")
    if part.tag is not None and part.tag not in experiment.tags:
        raise Problem("other-spec", "the report follows a revision that this server lacks; was a backup restored?")
    stored = transaction.member(agent)
    experiment.check_agent(agent)
    if stored.report is None:
        experiment.check_room(experiment.reports.size + 1, len(experiment.spec.arms))
    if limit and not experiment.meetings:
        _check_rate(stored, limit, transaction.now)
    report = part if isinstance(sent, Report) or sent.arms is None else sent.whole(stored.stored())
    if report.release is not None or isinstance(sent, CompactReport):  # A plain report need not state one.
        check_release(report.release)
    report = check_report(report, experiment.spec, experiment.sizes)
    _check_order(stored, report)

    member = experiment.member_to_change(agent)
    member.last_sync, member.burst_refilled_at = transaction.now, stored.burst_refilled_at
    if report.seq > member.seq:
        experiment.take_report(member, report, transaction.now)
    elif report.writer not in (None, member.writer):
        member.keep(report)
    fields = PLAIN_FIELDS if report.fields is None else tuple(report.fields)
    request = ViewRequest(fields, False, None) if isinstance(sent, Report) else ViewRequest(fields, True, sent.held)

    def finish() -> Reply | Waiting:
        experiment = transaction.experiment  # a revision in the same transaction may have replaced it
        waiting = Waiting(experiment.id, report.seq, request)
        if experiment.meetings:
            reply = waiting.reply(experiment)
        else:
            reply = request.answer(experiment, transaction.live_view(fields), experiment.reports.own_site(member.site))
        if received:
            reply = reply and reply._replace(counted=request.size_on_wire(reply.body))
            transaction.member(agent)
            experiment.add_traffic(agent, received, reply.counted if reply else 0)
        return reply or waiting

    return Deferred(finish)


def check_release(release: str | None) -> None:
    """Refuse an agent that states no release, or an earlier one. It takes the refusal for an outage, and so goes on
    deciding. With `Retry-After` it would not log the reason."""
    if release is None or natural_key(release) < natural_key(RELEASE):
        raise Problem(
            "agent-too-old",
            f"upgrade this agent to fedbandit {RELEASE}, the server's release; it will then report all that is in its "
            f"state. A client of your own states release={RELEASE}",
        )


def still_waiting(experiment: ExperimentState) -> Reply:
    """The answer that tells an agent to ask again."""
    awaited = experiment.meetings.awaited() if experiment.meetings else ()
    return Reply(202, encode({"waiting_for": list(islice(awaited, _NAMED))}))


def _check_order(stored: Member, report: Report) -> None:
    if stored.report is None:
        return
    if report.writer is not None and report.writer != stored.writer and report.replaces != stored.seq:
        raise Problem(
            "other-writer",
            f"another process has reported as {stored.name!r}, up to seq {stored.seq}; "
            "a new writer takes over by naming that seq in `replaces`",
        )
    if report.seq < stored.seq:
        raise Problem("stale-report", f"seq {stored.seq} is stored, which is newer than {report.seq}")
    if report.seq == stored.seq and not report.says_the_same(stored.stored() or report):
        raise Problem("conflicting-report", f"seq {report.seq} is stored with another tally; send a higher seq")


def _check_rate(member: Member, limit: RateLimit, now: float) -> None:
    """A token bucket, kept as the time at which it is full again. The `min` forgives a clock that was set back."""
    burst_refilled_at = min(max(member.burst_refilled_at, now), now + limit.burst / limit.per_second)
    if (early := burst_refilled_at - now - (limit.burst - 1) / limit.per_second) > 1e-4:
        member.burst_refilled_at = burst_refilled_at
        seconds = math.ceil(early)
        raise Problem("rate-limited", f"this agent syncs too often; try again in {seconds} s", retry_after=seconds)
    member.burst_refilled_at = burst_refilled_at + 1 / limit.per_second
