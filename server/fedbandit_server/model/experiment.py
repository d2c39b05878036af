"""One experiment as a process holds it in memory."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_CELLS
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.compact import ViewPacker
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.verdict.advice import Advice

from .meetings import Meetings
from .member import STRANGERS, Member, stands_for_folded
from .report_table import ReportTable
from .timers import Timer

_RECENT_REWARDS = 1000
"""The recent decisions are at least this many, and ten for each arm."""
_SHORTEST_REVIEW, _REVIEWED_CELLS_A_SECOND = 0.2, 20_000
"""A review goes over all reports, so a large experiment has fewer of them."""
_GUARDED_DECISIONS = 250
_MISSED_INTERVALS = 3
_WATCHERS_SILENCE = 75.0
"""An idle agent that watches is heard from only when it renews its watch."""


@dataclass(slots=True)
class Traffic:
    syncs: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class Revisions(NamedTuple):
    """The current spec, and what a report may tell of any revision so far."""

    spec: Spec
    tags: dict[str, int]
    """Each one's tag, with its number of arms. The current one is the last."""


class ExperimentState:
    def __init__(self, key: int, experiment_id: str, revisions: Revisions) -> None:
        self.key = key
        self.id = experiment_id
        self._take_up(revisions)
        self.members: dict[str, Member] = {}
        self.traffic = Traffic()
        self.reports = ReportTable(self.spec)
        self.meetings = Meetings(self.spec) if self.spec.sync.mode == "lockstep" else None
        self.view_packer = ViewPacker()
        self.surprised = False
        """Whether a report has asked for the agents that watch to be told, and they have not been."""
        self.notices_seen = 0
        self._reviewed_decisions, self._reviewed_syncs = 0.0, -1
        self.next_deadline = math.inf
        """When an arm is to be tried again or an agent becomes absent, whichever is first."""
        self.first_reviewed_at = math.inf
        self.catching_up, self.history, self.reviews, self.notices = Timer(), Timer(), Timer(), Timer()

        self.version = -1
        """The experiment's version in the database, of which this is a copy."""
        self.outdated = False
        """Whether the next transaction must read it all again."""
        self.cursor: Any = None
        """Tells the database which of the agents' rows this copy has seen."""
        self.loaded: set[str] = set()
        """The agents whose rows this transaction has read and locked."""
        self.unsaved: dict[str, Member] = {}
        self.saved_meeting = -1

    def _take_up(self, revisions: Revisions) -> None:
        self.spec, self.tags = revisions
        self.sizes, self.removed = set(self.tags.values()), set(self.spec.removed)

    @property
    def cells(self) -> int:
        """The measure of what it costs to go over all reports."""
        return self.reports.size * self.spec.cells_per_agent

    @property
    def silence_allowed(self) -> float:
        """The seconds after which a live agent that has not been heard from is absent."""
        sync = self.spec.sync
        return max(_MISSED_INTERVALS * sync.interval, _WATCHERS_SILENCE if sync.watch else 0.0)

    def review_is_due(self, now: float) -> bool:
        """A guardrail does not wait for the clock while visitors pour in."""
        if self.reviews.has_run_out(now):
            return True
        watched = self.spec.has_guardrails and not self.reports.is_large
        return watched and self.reports.decisions() - self._reviewed_decisions >= max(_GUARDED_DECISIONS, self.cells)

    def review_is_overdue(self, now: float) -> bool:
        """Whether one should not wait for the next sync, which may never come."""
        return self.is_behind_on_review(now) and self.reviews.has_run_out(now)

    def is_behind_on_review(self, now: float) -> bool:
        return self.traffic.syncs != self._reviewed_syncs or now >= self.next_deadline

    def put_off_review(self, now: float) -> None:
        self._reviewed_decisions, self._reviewed_syncs = self.reports.decisions(), self.traffic.syncs
        self.first_reviewed_at = min(self.first_reviewed_at, now)
        self.reviews.start(now, max(_SHORTEST_REVIEW, self.cells / _REVIEWED_CELLS_A_SECOND))

    def take_review(self, at: float, leader: int) -> None:
        """Of any replica. Views name its leader, unless the next review is long overdue."""
        self.put_off_review(at)
        self.reports.name_leader(leader, Timer(at - self.reviews.seconds, 3 * self.reviews.seconds))

    def identity(self) -> dict[str, Any]:
        spec = self.spec
        return {"id": self.id, "spec": spec.explicit_document() if spec.defaults_to_auto else spec.document()}

    def admits(self, agent: str) -> bool:
        if agent in self.removed or stands_for_folded(agent) or (agent in self.members and self.members[agent].folded):
            return False
        return self.spec.agents is None or agent in self.spec.agent_index

    def check_agent(self, agent: str) -> None:
        if not self.admits(agent):
            why = (
                "was removed from"
                if agent in self.removed
                else "is not listed in"
                if self.spec.agents
                else "was folded in"
            )
            message = f"the agent {shown(agent)} {why} the experiment {self.spec.name!r}"
            if self.spec.agents is None and not stands_for_folded(agent):
                message += "." + Advice(self.spec).revise("To bring it back", "--admit-agent", agent)
            raise Problem("unknown-agent", message)

    def check_room(self, agents: int, arms: int) -> None:
        if agents > MAX_AGENTS or agents * arms * (self.spec.cells_per_agent // len(self.spec.arms)) > MAX_CELLS:
            limits = f"{MAX_AGENTS:,} agents, and {MAX_CELLS:,} agents times arms"
            cure = "`fedbandit revise --fold-absent` makes room, and keeps the rewards"
            raise Problem("experiment-full", f"an experiment takes at most {limits}; {cure}")

    def member_to_change(self, agent: str) -> Member:
        """The member of an agent that has been loaded. It will be saved with this transaction."""
        assert agent in self.loaded
        member = self.members.get(agent)
        if member is None:
            member = self.members[agent] = Member(agent)
        self.unsaved[agent] = member
        return member

    def take_report(self, member: Member, report: Report, now: float) -> None:
        """Replace an agent's report with its next one."""
        member.earlier_at, member.earlier_decisions = member.at if member.has_reported else now, member.decisions
        member.at = now
        member.keep(report)
        member.mark_counts(report.counts, max(_RECENT_REWARDS, 10 * len(report.counts)) / max(self.reports.size, 1))
        member.syncs += 1
        self.traffic.syncs += 1
        self.surprised |= bool(report.surprised and self.spec.sync.watch)
        self._include_in_views(member, report)
        self.close_meetings(now)

    def counted_as(self, agent: str) -> str:
        """The name that an agent's traffic goes under."""
        known = agent in self.members and not self.members[agent].folded
        return (
            agent if known or (self.admits(agent) and len(self.members) - len(self.removed) < MAX_AGENTS) else STRANGERS
        )

    def add_traffic(self, agent: str, up: int, down: int) -> None:
        for counter in (self.member_to_change(agent), self.traffic):
            counter.bytes_up += up
            counter.bytes_down += down

    def close_meetings(self, now: float) -> None:
        """Close the meetings that everyone has come to, or whose deadline has passed."""
        while self.meetings and (seq := self.meetings.due(now)) is not None:
            self.meetings.close(seq, self.reports.meeting_view(), self.members)

    def restore(self, member: Member, report: Report | None) -> None:
        """Take a member as the database has it, with its report."""
        old = self.members.get(member.name) or Member(member.name)
        member.name = old.name  # one string for all that is kept under it
        self.members[member.name] = member
        member.burst_refilled_at = old.burst_refilled_at
        if report is not None:
            member.note(report)
        if member.folded:  # It is here only for this transaction to refuse.
            return
        self.traffic.syncs += member.syncs - old.syncs
        self.traffic.bytes_up += member.bytes_up - old.bytes_up
        self.traffic.bytes_down += member.bytes_down - old.bytes_down
        if report is not None:
            self._include_in_views(member, report)

    def can_follow(self, spec: Spec) -> bool:
        """Whether `revise` will do. Otherwise the reports must be read again."""
        old = self.spec
        same = (spec.folded, spec.half_life, spec.control) == (old.folded, old.half_life, old.control)
        return same and self.removed.issubset(spec.removed)

    def revise(self, revisions: Revisions) -> None:
        self._take_up(revisions)
        self.reports.revise(self.spec, self.removed)

    def _include_in_views(self, member: Member, report: Report) -> None:
        if member.name not in self.removed:
            self.reports.put(member, report)
            if self.meetings:
                self.meetings.check_in(member)
