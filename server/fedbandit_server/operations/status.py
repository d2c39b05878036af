"""The jobs that read an experiment and give a document."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.messages.briefing import briefing_document
from fedbandit_protocol.messages.view import numbers
from fedbandit_protocol.statistics.tally import Array
from fedbandit_protocol.statistics.verdict.judge import judge

from ..model.experiment import Board
from ..model.member import Member
from ..storage import history
from .service import Turn

_MISSED_INTERVALS = 3
"""A live agent is absent once it has been silent for this many times `[sync] interval`."""
_PATIENCE = 2.0
"""Seconds for which a meeting may await an agent before that one counts as absent."""


def briefing(turn: Turn, agent: str | None) -> dict[str, Any]:
    board = turn.board
    if agent is None:
        return board.identity()
    board.check_agent(agent)
    return briefing_document(board.id, board.spec, agent)


def stored_report(turn: Turn, agent: str) -> dict[str, Any]:
    member = turn.board.members.get(agent)
    if member is None or member.report is None:
        turn.board.check_agent(agent)
        raise Problem("no-report", f"the agent {shown(agent)} has not reported yet")
    return dict(json.loads(member.report), writer=member.writer)


def summary(turn: Turn) -> dict[str, Any] | None:
    """An experiment's line in the list; None if it has just been deleted."""
    if (board := turn.found) is None:
        return None
    spec, verdict = board.spec, judge(board.spec, board.sheet.exact_view())
    members, is_absent = _members(board), _absence(board, turn.now)
    return {
        "name": spec.name,
        "id": board.id,
        "policy": spec.policy_name,
        "mode": spec.sync.mode,
        "revision": spec.revision,
        "finished": spec.finished,
        "arms": len(spec.arms),
        "agents": len(board.sheet),
        "absent": sum(map(is_absent, members)),
        "decisions": _number(board.sheet.decisions()),
        "last_sync": max((member.last_sync for member in members), default=0) or None,
        "leader": verdict.leader,
        "winner": verdict.winner,
        "message": verdict.message,
        "traffic": asdict(board.traffic) | {"measured": True},
        "meeting": _meeting(board, 0),
    }


def status(turn: Turn, agents: int | None = None) -> dict[str, Any]:
    """All about an experiment, with at most `agents` of its agents, absentees first."""
    board = turn.board
    view = board.sheet.exact_view()
    verdict, is_absent = judge(board.spec, view), _absence(board, turn.now)
    members = _members(board)
    absent = {member.name for member in members if is_absent(member)}
    first = sorted(members, key=lambda member: member.name not in absent)[:agents]
    return board.identity() | {
        "view": view.document(),
        "leader": verdict.leader,
        "winner": verdict.winner,
        "intervals": [list(pair) for pair in zip(numbers(verdict.lower), numbers(verdict.upper), strict=True)],
        "message": verdict.message,
        "warnings": verdict.warnings,
        "decisions": _number(board.sheet.decisions()),
        "agents": [
            {
                "name": member.name,
                "seq": None if member.report is None else member.seq,
                "decisions": _number(member.decisions),
                "last_sync": member.last_sync or None,
                "absent": member.name in absent,
                "removed": member.name in board.removed,
                "traffic": {"syncs": member.syncs, "bytes_up": member.bytes_up, "bytes_down": member.bytes_down},
            }
            for member in first
        ],
        "agent_count": len(members),
        "absent_count": len(absent),
        "traffic": asdict(board.traffic) | {"measured": True},
        "meeting": _meeting(board, agents),
        "time": turn.now,
    }


def course(turn: Turn, arms: int) -> dict[str, Any]:
    """The history of the best `arms` arms."""
    board = turn.board
    chosen = _best_arms(board, arms).tolist()
    points = history.points(turn.connection, board)
    for point in points:
        point["rewards"] = sum(point["counts"])
        for name, before_added in (("estimates", None), ("counts", 0)):
            point[name] = [point[name][arm] if arm < len(point[name]) else before_added for arm in chosen]
    return {"arms": [board.spec.arms[arm] for arm in chosen], "points": points}


def sites(turn: Turn, agents: int, offset: int, arms: int) -> dict[str, Any]:
    """Some agents' own means and counts, for the best `arms` arms."""
    board = turn.board
    chosen, names = _best_arms(board, arms), board.sheet.names()[offset : offset + agents]
    counts, means, _ = (values[:, chosen] for values in board.sheet.reports(names).tally)
    return {
        "arms": [board.spec.arms[arm] for arm in chosen],
        "agents": names,
        "agent_count": len(board.sheet),
        "counts": [numbers(row) for row in counts],
        "means": [numbers(row) for row in np.where(counts > 0, means, np.nan)],
    }


def _best_arms(board: Board, most: int) -> Array:
    """Their positions, in the spec's order."""
    return np.sort(np.argsort(-board.spec.reward.sign * board.sheet.exact_view()["estimates"], stable=True)[:most])


def _members(board: Board) -> list[Member]:
    """The listed agents, or where anyone may join, those that have reported."""
    if board.spec.agents is None:
        removed = [name for name in board.spec.removed if name in board.members and board.members[name].report]
        return [board.members[name] for name in board.sheet.names() + removed]
    return [board.members.get(name) or Member(name) for name in board.spec.agent_index]


def _absence(board: Board, now: float) -> Callable[[Member], bool]:
    spec, meetings = board.spec, board.meetings

    def is_absent(member: Member) -> bool:
        if member.name in board.removed:
            return False
        if member.report is None:
            return True
        if meetings:
            awaited = meetings.opened is not None and now - meetings.opened > _PATIENCE
            return member.seq < meetings.closed + awaited
        gap = spec.agents[spec.agent_index[member.name]].gap if spec.agents else 1
        done = spec.horizon is not None and member.decisions >= spec.horizon // gap
        return not done and now - member.last_sync > _MISSED_INTERVALS * spec.sync.interval

    return is_absent


def _meeting(board: Board, most: int | None) -> dict[str, Any] | None:
    if not (meetings := board.meetings):
        return None
    closed = meetings.closed if meetings.closed >= 0 else None
    return {"closed": closed, "waiting_for": list(islice(meetings.awaited(), most))}


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value
