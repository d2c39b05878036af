"""The bytes that our agent and server would exchange, up and down, from the real encodings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlencode

import numpy as np

from fedbandit_agent.learning.reporter import sends_variances
from fedbandit_agent.policies import Policy
from fedbandit_agent.sync.client import JSON, route
from fedbandit_protocol import RELEASE
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE, Problem, shown
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages import compact
from fedbandit_protocol.messages.briefing import briefing_document
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.reports.report_arrays import ReportArrays

# Only their lengths matter.
_HOST = "127.0.0.1:45678"
_WRITER = "w" * 10
_EXPERIMENT_ID = "i" * 16
_TAG = "t" * 10


@dataclass(frozen=True, slots=True)
class Exchange:
    """One sync of many rows: what they reported, and the view that they got."""

    seq: int
    reports: ReportArrays
    view: View

    def of_row(self, spec: Spec, policy: Policy, trial: int, agent: int) -> tuple[Report, View]:
        report = self.reports[trial, agent].to_report(self.seq, sends_variances(spec, policy))
        envelope = {"id": _EXPERIMENT_ID, "tag": _TAG, "release": RELEASE, "writer": _WRITER}
        view = self.view.map(lambda values: values[trial, min(agent, values.shape[1] - 1)])
        view = replace(view, restarts=int(np.sum(view.restarts)))
        return report.model_copy(update=envelope | {"fields": list(view.fields)}), view


def join_bytes(spec: Spec, agent: str) -> Array:
    """An agent reads its briefing, and learns that it has no stored report."""
    paths = (
        f"{route(spec.name, 'spec')}?{urlencode({'agent': agent, 'release': RELEASE})}",
        route(spec.name, "agents", agent),
    )
    no_report = Problem("no-report", f"the agent {shown(agent)} has not reported yet")
    replies = (
        ("200 OK", JSON, briefing_document(_EXPERIMENT_ID, spec, agent, _TAG)),
        ("404 Not Found", PROBLEM_MEDIA_TYPE, no_report.document()),
    )
    up = sum(_message(f"GET {path} HTTP/1.1", {"Host": _HOST}) for path in paths)
    down = sum(
        _message(f"HTTP/1.1 {status}", {"content-type": kind}, json.dumps(document, separators=(",", ":")).encode())
        for status, kind, document in replies
    )
    return np.array([up, down])


def sync_bytes(spec: Spec, agent: str, now: tuple[Report, View], before: tuple[Report, View] | None) -> Array:
    """One compact sync, which sends only what has changed since the one before."""
    (report, view), (base, held) = now, before or (None, None)
    fields: Sequence[str] = report.fields or ()
    body, packer = compact.pack_report(report, base, held), compact.ViewPacker()
    if held is not None:
        packer.pack(held, fields, None)
    reply = packer.pack(view, fields, None if held is None else compact.view_fingerprint(held, fields))
    request = f"POST {route(spec.name, 'agents', agent, 'sync')} HTTP/1.1"
    up = _message(request, {"Host": _HOST, "Content-Type": compact.MEDIA_TYPE}, body)
    return np.array([up, _message("HTTP/1.1 200 OK", {}, reply)])


def _message(start: str, headers: dict[str, str], body: bytes = b"") -> int:
    headers = headers | ({"Content-Length": str(len(body))} if body else {})
    lines = [start, *(f"{name}: {value}" for name, value in headers.items()), ""]
    return sum(len(line) + 2 for line in lines) + len(body)
