"""A fleet's agents. Each has its own name, token and rewards; the agent's own code decides, learns and packs reports.

They play in groups, as the rows of a simulation do, and a group learns from the newest view that any agent has had.
"""

import json
import secrets
from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.reporter import Reporter
from fedbandit_agent.policies import make_policy
from fedbandit_agent.pulling.player import Player
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import SOURCES
from fedbandit_protocol import RELEASE
from fedbandit_protocol.experiment.parsing import parse, parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages import compact
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_server.jobs.service import Service
from fedbandit_server.operations import experiments, status, tokens
from fedbandit_server.storage import schema
from fedbandit_server.storage.database import open_database

from .paced import http_request
from .server_bare import ARMS

NAME = "fleet"
_DECISIONS = 50
"""Of an agent, between two of its syncs."""
_SOURCE = {"kind": "bernoulli", "means": [0.3 + 0.001 * arm for arm in range(ARMS)]}


def enrol(db: str, spec: Spec, names: Sequence[str]) -> tuple[Briefing, dict[str, str]]:
    """Create the experiment, and give each agent a token. They go straight into the database, which is quicker."""
    issued = {name: "fb_" + secrets.token_urlsafe(24) for name in names}
    with open_database(db) as engine:
        service = Service(engine)
        service.call(spec.name, experiments.create, spec)
        shared = {"experiment": service.cache[spec.name].key, "role": "agent", "created": service.clock()}
        rows = [
            shared | {"id": secrets.token_hex(8), "digest": tokens.digest_of(token.encode()), "agent": name}
            for name, token in issued.items()
        ]
        with engine.begin() as connection:
            connection.execute(schema.tokens.insert(), rows)
        return parse_reply(Briefing, service.call(spec.name, status.briefing, names[0])), issued


class _Group:
    def __init__(self, briefing: Briefing, names: Sequence[str], sites: int) -> None:
        spec, every_arm = briefing.spec, np.ones((1, len(names), ARMS), bool)
        rows = Rows([0], names, None, None, every_arm, every_arm)
        self.learner = learner = Learner(spec, make_policy(spec), rows)
        rewards = parse(SOURCES[_SOURCE["kind"]], _SOURCE).open(spec, rows)
        self._player, self._round, self._seq = Player(learner, Chooser(learner), rewards, 1, False), 0, 0
        self._envelope = {"id": briefing.id, "tag": briefing.tag, "release": RELEASE, "writer": "0123456789"}
        self._envelope["fields"] = list(learner.view_fields)
        self._sites = [f"region-{i % sites}" if sites else None for i in range(len(names))]
        self.names, self.sent, self._last = names, None, []

    def next_reports(self, view: View | None) -> list[tuple[Report, Report | None]]:
        """Play on. Gives each agent's new report, and the one before it."""
        before = [*map(Report.model_validate_json, self._last)] or [None] * len(self.names)
        if view is not None:
            self.learner.take_view(view, (self.sent or Reporter(self.learner).next_arrays(0.0)).tally)
        self._seq += 1
        while self._round < self._seq * _DECISIONS:
            self._round = self._player.play(self._round + 1, self._seq * _DECISIONS).rounds[-1]
        self.sent = Reporter(self.learner).next_arrays(0.0)
        reports = [
            self.sent[0, row].to_report(self._seq, False).model_copy(update=self._envelope | {"site": site})
            for row, site in enumerate(self._sites)
        ]
        self._last = [report.model_dump_json() for report in reports]
        return list(zip(reports, before, strict=True))


class Fleet:
    """The agents of a new experiment under `thompson`. They sync in turn, over and over."""

    def __init__(self, db: str, agents: int, sites: int = 0, group: int = 500) -> None:
        spec = parse(Spec, {"name": NAME, "arms": ARMS, "reward": {"kind": "binary"}, "policy": {"name": "thompson"}})
        names = [f"site-{number}" for number in range(agents)]
        briefing, self._tokens = enrol(db, spec, names)
        self._groups = [_Group(briefing, names[start : start + group], sites) for start in range(0, agents, group)]
        self._turns, self._group, self._view = cycle(self._groups), group, None
        self._held: dict[str, View] = {}
        self.syncs = 0

    def next_syncs(self, count: int) -> list[bytes]:
        """The requests of about so many agents, but none twice. `as_json` then has their tallies for a bare route."""
        requests, self.as_json, self._asking = [], [], []
        for group in islice(self._turns, min(len(self._groups), max(1, count // self._group))):
            self._asking += group.names
            for name, (report, base) in zip(group.names, group.next_reports(self._view), strict=True):
                path, token = f"/v1/experiments/{NAME}/agents/{name}/sync", self._tokens[name]
                body = compact.pack_report(report, base, self._held.get(name))
                requests.append(http_request("POST", path, token, body, compact.MEDIA_TYPE))
                tally = json.dumps(
                    {key: getattr(report, key) for key in ("seq", "counts", "means", "fields", "writer")}
                )
                self.as_json.append(http_request("POST", path, token, tally.encode(), "application/json"))
        self.syncs += len(requests)
        return requests

    def hear(self, replies: Sequence[bytes]) -> None:
        """Take the answers to the last requests."""
        fields = self._groups[0].learner.view_fields
        for name, reply in zip(self._asking, replies, strict=True):
            self._view = self._held[name] = compact.unpack_view(reply, fields, self._held.get(name))

    def totals(self) -> tuple[list[float], list[float]]:
        """Each arm's count and sum of rewards, over all that the agents have reported."""
        tallies = [group.sent.tally for group in self._groups if group.sent]
        counts = sum(tally.counts.sum((0, 1)) for tally in tallies)
        return counts.tolist(), sum((tally.counts * tally.means).sum((0, 1)) for tally in tallies).round().tolist()
