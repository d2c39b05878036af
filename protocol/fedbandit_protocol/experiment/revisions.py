"""How a spec may change while its experiment runs, and how two specs differ."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from ..errors import InputError, listed, shown
from .limits import MAX_AGENTS, MAX_ARMS
from .parsing import AgentName, Model, Name, parse
from .spec import AgentSpec, Spec


class Change(Model):
    """One revision. Arms only append, and a retired arm keeps its place. Repeating a change alters nothing."""

    add_arms: list[Name] = Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True)
    retire_arms: list[Name] = Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True)
    admit_agents: list[AgentSpec] = Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)
    remove_agents: list[AgentName] = Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)
    finish: Name | None = None


def revise(spec: Spec, change: Change) -> Spec:
    """The next revision, or `spec` itself if the change is already in it."""
    if spec.sync.mode == "lockstep":
        raise InputError("a lockstep experiment is fixed, so that its seed reproduces it; only a live one can change")
    if revived := sorted(set(change.add_arms) & set(spec.retired)):
        raise InputError(f"the arm {listed(revived)} was retired; add it under a new name")
    admitted = {agent.name: agent for agent in change.admit_agents}
    keys: dict[str, Any] = spec.document() | {
        "arms": _joined(spec.arms, change.add_arms),
        "retired": _joined(spec.retired, change.retire_arms),
        "removed": _joined([name for name in spec.removed if name not in admitted], change.remove_agents),
        "finished": change.finish or spec.finished,
    }
    if keys["finished"] in keys["retired"]:
        raise InputError(f"an experiment cannot be finished on a retired arm: {keys['finished']!r}")
    if spec.agents is not None:
        agents = {agent.name: agent for agent in spec.agents} | admitted
        if unknown := [name for name in change.remove_agents if name not in agents]:
            raise InputError(f"the experiment has no agent {listed(unknown)}")
        keys["agents"] = [agent.document() for agent in agents.values()]
    elif any(agent.document() != name for name, agent in admitted.items()):
        raise InputError("anyone may join this experiment, so its agents have no `observes`, `allowed` or `gap`")
    revised = parse(Spec, keys)
    if revised.document() == spec.document():
        return spec
    return revised.model_copy(update={"revision": spec.revision + 1})


def differences(ours: dict[str, Any], theirs: dict[str, Any], keys: Iterable[str] | None = None) -> list[str]:
    """Where a spec's document ("here") differs from the server's, in words that name both values."""
    found = []
    for key in sorted(ours.keys() | theirs.keys()) if keys is None else keys:
        here, there = ours.get(key), theirs.get(key)
        if isinstance(here, dict) and isinstance(there, dict):
            found += [f"{key}.{line}" for line in differences(here, there)]
        elif here != there:
            found.append(f"{key} is {_contrasted(here, there)} here but {_contrasted(there, here)} on the server")
    return found


def _contrasted(value: object, other: object) -> str:
    if isinstance(value, list) and isinstance(other, list):
        first = next((i for i, (a, b) in enumerate(zip(value, other, strict=False)) if a != b), None)
        skip = max(0, (min(len(value), len(other)) if first is None else first) - 6)
        return f"[{'..., ' if skip else ''}{listed(value[skip:])}]"
    return "not set" if value is None else shown(value)


def _joined(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))
