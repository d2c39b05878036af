"""What the verdict advises: whether it is safe to stop, and the commands to follow its advice with."""

import shlex
from typing import Any, Literal, NamedTuple

from ..experiment.spec import Spec
from .comparisons import Comparer

Outcome = Literal["changed", "winner", "tie", "running"]


class Stopping(NamedTuple):
    tone: Literal["good", "open", "warn", "bad", "plain"]
    text: str


SAFE_TO_STOP = Stopping("good", "Safe to stop")


def stopping(
    comparer: Comparer,
    outcome: Outcome,
    leader: str | None,
    context: dict[str, Any] | None,
    warned: bool,
    absent: int,
    can_ship: bool,
) -> Stopping:
    """The first reason not to stop, if there is one. `context` is from `context_figures`. `can_ship` if an arm
    surely beats the control."""
    spec, ended = comparer.spec, _has_ended(comparer)
    past_a_limit = leader is not None and not comparer.eligible[spec.arm_index[leader]]
    # To stop on one arm would give up what choosing by context earns.
    others_lead = spec.chooses_by_context and context is not None and _context_pays(context, leader)
    reasons = [
        (spec.finished is not None, Stopping("plain", "No longer exploring")),
        (not comparer.view.agents, Stopping("plain", "Waiting for agents")),
        (spec.in_play.sum() == 1, Stopping("plain", "Nothing to compare")),
        (spec.objective == "personal", Stopping("open", "No one winner")),
        (outcome == "changed", Stopping("warn", "The earlier winner no longer holds")),
        (past_a_limit, Stopping("bad", "Past a guardrail")),
        (others_lead, Stopping("open", "Other arms lead for some visitors")),
        (outcome == "running" and can_ship and not warned, Stopping("good", "Safe to ship")),
        (outcome == "running" and ended, Stopping("warn", "Ended with no winner")),
        (outcome == "running", Stopping("open", "Too early to stop")),
        (warned, Stopping("warn", "Read the warning first")),
        (ended, Stopping("good", f"Ended with a {outcome}")),
        (absent > 0, Stopping("warn", "Check the absentees first")),
    ]
    return next((reason for holds, reason in reasons if holds), SAFE_TO_STOP)


def _context_pays(context: dict[str, Any], leader: str | None) -> bool:
    has_gained = context["gain"] is not None and context["gain"]["reading"] == "better"
    return has_gained or any(each["best"] not in (None, leader) for each in context["categories"])


def _has_ended(comparer: Comparer) -> bool:
    """Whether the listed agents have made all their decisions up to the horizon."""
    spec, removed = comparer.spec, set(comparer.spec.removed)
    planned = sum((spec.horizon or 0) // agent.gap for agent in spec.agents or [] if agent.name not in removed)
    return bool(0 < planned <= comparer.reports.decisions.sum())


class Advice:
    """It words commands for a POSIX shell, and notes each one. Only a live experiment can be revised."""

    def __init__(self, spec: Spec) -> None:
        self._name, self.live = spec.name, spec.sync.mode == "live"
        self.commands: list[str] = []

    def revise(self, lead: str, option: str, *values: str) -> str:
        """A sentence that ends in the command, with a space before it; nothing in lockstep."""
        if not self.live:
            return ""
        # A name that starts with a dash must not be taken for an option.
        options = [w for value in values for w in ([f"{option}={value}"] if value[0] == "-" else [option, value])]
        options = options or [option]
        words = [*options, "--", self._name] if self._name[0] == "-" else [self._name, *options]
        if (command := shlex.join(["fedbandit", "revise", *words])) not in self.commands:
            self.commands.append(command)
        return f" {lead}: `{command}`."
