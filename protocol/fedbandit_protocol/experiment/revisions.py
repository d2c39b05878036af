"""How a spec may change while its experiment runs, and how two specs differ."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, JsonValue, field_validator

from ..errors import InputError, listed, shown, suggestion
from .limits import MAX_AGENTS, MAX_ARMS
from .parsing import AgentName, Model, Name, parse
from .policies import check_settings
from .sections import AgentSpec, VerdictSpec
from .spec import Spec

_SETTABLE = ("reward.half_life", "reward.window", "sync.every", "sync.growth", "sync.interval", "sync.watch")
SETTABLE_IN_METRICS = ("limit", "retry")
_SCHEDULES = {"sync.every": "sync.growth", "sync.growth": "sync.every"}
_MOST_SETTINGS = 100
_EARLIER_VALUES = 50
"""For each key: the first, and the latest."""
_Arms = Annotated[list[Name], Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True)]
_Agents = Annotated[list[AgentName], Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)]


class Change(Model):
    """One revision. Arms only append, and a retired arm keeps its place. Repeating a change alters nothing."""

    add_arms: _Arms
    retire_arms: _Arms
    pause_arms: _Arms
    resume_arms: _Arms
    admit_agents: list[AgentSpec] = Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)
    remove_agents: _Agents
    fold_agents: _Agents
    fold_absent: float | None = Field(None, ge=0, description="Fold the agents that have been silent for these seconds")
    finish: Name | None = None
    reopen: bool = False
    revert: int | None = Field(None, ge=1, description="Go back to this revision's settings, before those of `set`")
    settings: dict[str, JsonValue] = Field(
        default_factory=dict,
        alias="set",
        max_length=_MOST_SETTINGS,
        description="By keys such as policy.floor; null leaves one out",
    )

    @field_validator("settings")
    @classmethod
    def _dotted(cls, settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """`{"policy": {"floor": 0.1}}` is as good as `{"policy.floor": 0.1}`, and `window` as `reward.window`."""
        flat: dict[str, JsonValue] = {}
        for key, value in settings.items():
            if "." not in key and isinstance(value, dict):
                flat |= {f"{key}.{name}": each for name, each in value.items()}
            else:
                flat[next((known for known in _SETTABLE if known.endswith(f".{key}")), key)] = value
        if len(flat) > _MOST_SETTINGS:
            raise InputError(f"one revision sets at most {_MOST_SETTINGS} keys, not {len(flat):,}")
        return flat

    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, by_alias=True)


def revise(spec: Spec, change: Change, folded: int = 0) -> Spec:
    """The next revision, or `spec` itself if the change is already in it. `folded` more agents have been folded."""
    if spec.sync.mode == "lockstep":
        raise InputError("a lockstep experiment is fixed, so that its seed reproduces it; only a live one can change")
    keys = spec.document() | _arms_after(spec, change) | _agents_after(spec, change) | {"folded": spec.folded + folded}
    revised = parse(Spec, _with_settings(keys, change.settings))
    if revised.document() == spec.document():
        return spec
    earlier = dict(spec.earlier)
    for key in {*change.settings, *(_SCHEDULES[key] for key in change.settings if key in _SCHEDULES)}:
        if (value := setting(spec, key)) != setting(revised, key) and value not in (values := earlier.get(key, [])):
            earlier[key] = [*values[:1], *values[1:][-_EARLIER_VALUES:], value]
    revised = revised.model_copy(update={"revision": spec.revision + 1, "earlier": earlier})
    if any(key.startswith("policy.") for key in change.settings):
        check_settings(revised)
    return revised


def _arms_after(spec: Spec, change: Change) -> dict[str, Any]:
    arms, added = _joined(spec.arms, change.add_arms), set(change.add_arms)
    retired = _joined([arm for arm in spec.retired if arm not in added], change.retire_arms)
    if still_retired := sorted({*change.resume_arms}.intersection(retired)):
        raise InputError(f"the arm {listed(still_retired)} was retired; --add-arm brings it back")
    if both := sorted(set(change.pause_arms) & set(change.resume_arms)):
        raise InputError(f"the arm {listed(both)} cannot be both paused and resumed")
    spec.known_arms(change.resume_arms, "resume_arms")
    if change.reopen and change.finish:
        raise InputError("an experiment cannot be both reopened and finished")
    reopens = change.reopen or spec.finished in change.pause_arms  # Its arm has broken.
    finished = change.finish or (None if reopens else spec.finished)
    if finished and change.finish is None and "finish" in change.model_fields_set:
        raise InputError('to undo a finish, send {"reopen": true}, or use --reopen')
    if spec.finished and finished == spec.finished and len(arms) > len(spec.arms):
        raise InputError(
            f"the experiment is finished on {finished!r}, so a new arm would never be chosen; reopen it too"
        )
    gone = {*retired, *change.resume_arms}
    paused = [arm for arm in _joined(spec.paused, change.pause_arms) if arm not in gone]
    if finished in retired or finished in paused:
        raise InputError(
            f"an experiment cannot be finished on a {'retired' if finished in retired else 'paused'} arm: {finished!r}"
        )
    resuming = [arm for arm in change.resume_arms if spec.has_guardrails and arm in spec.paused]
    resumed = {arm: spec.resumed.get(arm, 0) + 1 for arm in resuming}
    values = {key.removeprefix("values."): value for key, value in change.settings.items() if key.startswith("values.")}
    if spec.values and (lacking := [arm for arm in arms[len(spec.arms) :] if values.get(arm) is None]):
        raise InputError(f"the arms have [values], so {listed(lacking)} needs one too: add --set values.ARM=VALUE")
    return {"arms": arms, "retired": retired, "paused": paused, "finished": finished, "resumed": spec.resumed | resumed}


def _agents_after(spec: Spec, change: Change) -> dict[str, Any]:
    admitted = {agent.name: agent for agent in change.admit_agents}
    keys: dict[str, Any] = {"removed": _joined([n for n in spec.removed if n not in admitted], change.remove_agents)}
    if spec.agents is None:
        if any(agent.document() != name for name, agent in admitted.items()):
            raise InputError("anyone may join this experiment, so its agents have no `observes`, `allowed` or `gap`")
        return keys
    if change.fold_agents or change.fold_absent is not None:
        raise InputError("this experiment lists its agents; only one that anyone may join has names to fold")
    agents = {agent.name: agent for agent in spec.agents}
    for name, agent in admitted.items():  # what the change does not state stays as it was
        agents[name] = agents.get(name, agent).model_copy(update=agent.model_dump(exclude_unset=True))
    if unknown := [name for name in change.remove_agents if name not in agents]:
        raise InputError(f"the experiment has no agent {listed(unknown)}")
    return keys | {"agents": [agent.document() for agent in agents.values()]}


def can_be_set(key: str) -> bool:
    return (
        key in _SETTABLE
        or (key.startswith(("policy.", "verdict.", "values.")) and key != "policy.name")
        or key == "objective"
        or metric_and_field(key) is not None
    )


def metric_and_field(key: str) -> tuple[str, str] | None:
    """Of a key such as `metrics.slow.limit`, if that can be set."""
    metric, _, field = key.removeprefix("metrics.").rpartition(".")
    return (metric, field) if key.startswith("metrics.") and field in SETTABLE_IN_METRICS else None


def setting(spec: Spec, key: str) -> Any:
    """The value of a key such as `policy.floor`; None if it is left out."""
    section, _, name = key.partition(".")
    if key == "objective":
        return spec.objective
    if found := metric_and_field(key):
        return getattr(spec.metrics.get(found[0]), found[1], None)
    return dict(spec.verdict_rules if section == "verdict" else getattr(spec, section)).get(name)


def _with_settings(keys: dict[str, Any], settings: dict[str, JsonValue]) -> dict[str, Any]:
    replaced = {_SCHEDULES[key]: None for key, value in settings.items() if key in _SCHEDULES and value is not None}
    for key, value in (replaced | settings).items():
        if not can_be_set(key):
            others = suggestion(
                key,
                ["policy.floor", "objective", *(f"verdict.{name}" for name in VerdictSpec.model_fields), *_SETTABLE],
            )
            raise InputError(
                f"{shown(key)} cannot be set: what has been learned depends on it, or there is no such key{others}"
            )
        section, _, name = key.partition(".")
        if key == "objective":
            if "pooled" in (keys[key], value) and keys[key] != value:
                raise InputError(
                    'the objective "pooled" takes the sites for one, so no revision leads to it or from it'
                )
            keys[key] = value
        elif found := metric_and_field(key):
            if (metric := found[0]) not in (metrics := keys.get(section, {})):
                raise InputError(f"the experiment has no metric {shown(metric)}{suggestion(metric, metrics)}")
            metrics[metric] = metrics[metric] | {found[1]: value}
        else:
            table = {other: each for other, each in keys.get(section, {}).items() if other != name}
            keys[section] = table | ({} if value is None else {name: value})
    return keys


def settings_at(spec: Spec, revision: int, changes: dict[int, dict[str, JsonValue]]) -> dict[str, JsonValue]:
    """What to set so as to be as at that revision. `changes` has what each one set. Added arms keep their values."""
    if revision > spec.revision:
        raise InputError(f"there is no revision {revision}; the latest is {spec.revision}")
    found = {key: values[0] for key, values in spec.earlier.items()}
    for number in sorted(number for number in changes if number <= revision):
        replaced = {_SCHEDULES[key]: None for key, value in changes[number].items() if key in _SCHEDULES and value}
        found |= replaced | changes[number]
    return {k: v for k, v in found.items() if v != setting(spec, k) and not (k.startswith("values.") and v is None)}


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
