"""One experiment as a process holds it in memory."""

from dataclasses import dataclass
from typing import Any

from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_CELLS
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.compact import ViewPacker
from fedbandit_protocol.messages.report import Report

from .meetings import Meetings
from .member import STRANGERS, Member
from .report_table import ReportTable


@dataclass(slots=True)
class Traffic:
    syncs: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class ExperimentState:
    def __init__(self, key: int, experiment_id: str, spec: Spec, sizes: set[int]) -> None:
        self.key = key
        self.id = experiment_id
        self.spec = spec
        self.sizes = sizes
        """Each revision's number of arms."""
        self.removed = set(spec.removed)
        self.members: dict[str, Member] = {}
        self.reporting = 0
        """How many members have a report."""
        self.traffic = Traffic()
        self.reports = ReportTable(spec)
        self.meetings = Meetings(spec) if spec.sync.mode == "lockstep" else None
        self.view_packer = ViewPacker()

        self.version = -1
        """The experiment's version in the database, of which this is a copy."""
        self.unsaved: dict[str, Member] = {}
        self.saved_meeting = -1
        self.history_due = self.history_decisions = 0.0
        """When the next point is due, and the decisions at the last."""

    def identity(self) -> dict[str, Any]:
        return {"id": self.id, "spec": self.spec.document()}

    def admits(self, agent: str) -> bool:
        return agent not in self.removed and (self.spec.agents is None or agent in self.spec.agent_index)

    def check_agent(self, agent: str) -> None:
        if not self.admits(agent):
            why = "was removed from" if agent in self.removed else "is not listed in"
            raise Problem("unknown-agent", f"the agent {shown(agent)} {why} the experiment {self.spec.name!r}")

    def check_room(self, agents: int, arms: int) -> None:
        if agents > MAX_AGENTS or agents * arms > MAX_CELLS:
            limits = f"{MAX_AGENTS:,} agents, and {MAX_CELLS:,} agents times arms"
            raise Problem("experiment-full", f"an experiment takes at most {limits}")

    def member_to_change(self, agent: str) -> Member:
        """The agent's member, which will be saved with this transaction."""
        member = self.members.get(agent)
        if member is None:
            member = self.members[agent] = Member(agent)
        self.unsaved[agent] = member
        return member

    def take_report(self, member: Member, report: Report, now: float) -> None:
        """Replace an agent's report with its next one."""
        first = member.report is None
        member.earlier_at, member.earlier_decisions = now if first else member.at, member.decisions
        member.at = now
        member.keep(report)
        member.syncs += 1
        self.traffic.syncs += 1
        self.reporting += first
        self._include_in_views(member, report)
        self.close_meetings(now)

    def add_traffic(self, agent: str, up: int, down: int) -> None:
        if agent not in self.members and not (self.admits(agent) and len(self.members) < MAX_AGENTS):
            agent = STRANGERS
        member = self.member_to_change(agent)
        for counter in (member, self.traffic):
            counter.bytes_up += up
            counter.bytes_down += down

    def close_meetings(self, now: float) -> None:
        """Close the meetings that everyone has come to, or whose deadline has passed."""
        while self.meetings and (seq := self.meetings.due(now)) is not None:
            self.meetings.close(seq, self.reports.meeting_view(), self.members)

    def restore(self, member: Member) -> None:
        """Take a member as the database has it."""
        old = self.members.get(member.name) or Member(member.name)
        self.members[member.name] = member
        member.burst_refilled_at = old.burst_refilled_at
        self.traffic.syncs += member.syncs - old.syncs
        self.traffic.bytes_up += member.bytes_up - old.bytes_up
        self.traffic.bytes_down += member.bytes_down - old.bytes_down
        if (report := member.stored()) is not None:
            member.note(report)
            self.reporting += old.report is None
            self._include_in_views(member, report)

    def revise(self, spec: Spec, sizes: set[int]) -> None:
        returning = self.removed.difference(spec.removed)
        self.spec, self.sizes, self.removed = spec, sizes, set(spec.removed)
        self.reports.revise(spec, self.removed)
        for name in sorted(returning & self.members.keys()):
            if (report := self.members[name].stored()) is not None:
                self._include_in_views(self.members[name], report)

    def _include_in_views(self, member: Member, report: Report) -> None:
        if member.name not in self.removed:
            self.reports.put(member, report)
            if self.meetings:
                self.meetings.check_in(member)
