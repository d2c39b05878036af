"""What an agent saves, and how it is read back: the content of its state file.

agent      its name
session    its side of the protocol
briefing, report, view     the last of each, written only when they change
learner    the statistics, the decisions made, and the policy's own memory
ledger     the ledger's summary; the decisions and rewards themselves are in the journal
metric_windows     how far those of each metric have closed
feeds, feed_addresses      how far each feed has been read, and where it was last
clock      where its clock stood
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.reports.registry import STATISTICS, Statistics
from fedbandit_protocol.statistics.delivery import Delivery
from fedbandit_protocol.statistics.tally import Tally

from ..deciding.ledger import Inherited
from ..errors import StateError
from ..local_experiment import Answer, LocalExperiment
from .arrays import packed, unpacked
from .journal import Entry, Journal, summary
from .state import State


@dataclass(frozen=True)
class Snapshot:
    """One moment of a site, to be written while the site goes on."""

    facts: dict[str, Any]
    messages: dict[str, Any]
    """The briefing, report and view, which never change in place."""
    entry: Entry | None
    kept: range
    """The decisions that the ledger holds."""


class Store:
    def __init__(self, state: State, agent: str) -> None:
        self._state, self._agent, self._facts = state, agent, state.facts
        if self._facts.get("agent", agent) != agent:
            raise StateError(f"{state.path} is the state of the agent {self._facts['agent']!r}, not of {agent!r}")
        self.briefing = parse_reply(Briefing, self._facts["briefing"]) if "briefing" in self._facts else None
        self._written: dict[str, Any] = {}
        self._journal = Journal()

    def restore(self, experiment: LocalExperiment) -> None:
        """Fill an experiment that has just been made from `briefing`."""
        facts, learner, saved = self._facts, experiment.learner, self._facts["learner"]
        unreported = learner.unreported and _restored(learner.unreported, saved["unreported"])
        learner.replace_statistics(_restored(learner.statistics, saved["statistics"]), unreported)
        learner.situation.decisions.fill(saved["decisions"])
        learner.situation.state.update({name: unpacked(values) for name, values in saved["policy"].items()})
        if "report" in facts:
            experiment.take_as_last_report(parse_reply(Report, facts["report"]))
        if "view" in facts:
            view, tally, shared = facts["view"]
            shared = {name: STATISTICS[name](*map(unpacked, arrays)) for name, arrays in shared.items()}
            experiment.take_answer(Answer(View.from_document(view), Tally(*map(unpacked, tally)), shared))
        if "ledger" in facts and not self._journal.restore(experiment.ledger, facts["ledger"], self._state.journal()):
            raise self._state.damaged("decisions are missing from its journal")
        experiment.ledger.metric_windows.first_open |= facts.get("metric_windows", {})
        for opening in () if Delivery.name in saved["statistics"] else experiment.ledger.openings():
            learner.note(opening)
        ledger, closed = experiment.ledger, experiment.decider.decided - experiment.ledger.open_windows
        ledger.inherited = Inherited(*saved["inherited"] or (ledger.first_open, ledger.records.end, closed))

    def snapshot(self, experiment: LocalExperiment | None, own: dict[str, Any], has_sent: bool) -> Snapshot:
        """`own` holds the facts of the site's other parts. Once the site `has_sent` a report, the server may hold its
        unreported outcomes, so the next run must not add them again."""
        facts = {"agent": self._agent} | own
        if experiment is None:
            return Snapshot(facts, {}, None, range(0))
        learner, ledger = experiment.learner, experiment.ledger
        facts["ledger"], facts["metric_windows"] = summary(ledger), dict(ledger.metric_windows.first_open)
        facts["learner"] = {
            "statistics": _saved(learner.statistics),
            "unreported": {} if has_sent else _saved(learner.unreported or {}),
            "inherited": None if has_sent else ledger.inherited,
            "decisions": experiment.decider.decided,
            "policy": {name: packed(np.asarray(values)) for name, values in learner.situation.state.items()},
        }
        # A lockstep agent gets its view again by repeating its report.
        answer = experiment.answer if experiment.spec.sync.mode == "live" else None
        messages = {"briefing": experiment.briefing, "report": experiment.report, "view": answer}
        return Snapshot(
            facts, messages, self._journal.next_entry(ledger), range(ledger.records.first, ledger.records.end)
        )

    def write(self, snapshot: Snapshot) -> None:
        facts = dict(snapshot.facts)
        for name, message in snapshot.messages.items():
            if message is not self._written.get(name):
                facts[name] = _saved_answer(message) if name == "view" else message.document()
        if facts.get("feeds") == self._written.get("feeds"):  # An MQTT feed's position is large.
            facts.pop("feeds", None)
        self._state.commit(facts, snapshot.entry, snapshot.kept.stop, snapshot.kept.start)
        self._written = snapshot.messages | {"feeds": snapshot.facts.get("feeds")}
        self._journal.note_saved(snapshot.kept.stop)


def _saved(statistics: Statistics) -> dict[str, Any]:
    return {name: [packed(values) for values in each] for name, each in statistics.items()}


def _saved_answer(answer: Answer) -> list[Any]:
    return [answer.view.document(), [*map(packed, answer.tally)], _saved(answer.shared)]


def _restored(empty: Statistics, saved: Mapping[str, Any]) -> Statistics:
    """A statistic that the state lacks is new, and begins now."""
    return {name: type(each)(*map(unpacked, saved[name])) if name in saved else each for name, each in empty.items()}
