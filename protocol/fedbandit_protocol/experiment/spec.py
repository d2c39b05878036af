"""The experiment spec: the part of an experiment file that the server and all agents share."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from ..arrays import Array
from ..errors import InputError, listed, shown, suggestion
from .limits import MAX_AGENTS, MAX_ARMS, MAX_EXTRAS, MAX_HORIZON, MAX_VALUE
from .parsing import REPLY, AgentName, ExperimentName, Model, Name, Value

Objective = Literal["traffic", "sites", "pooled", "personal"]
Combine = Literal["sum", "mean", "min", "max"]

FORMAT = 1
"""The version of the experiment file's format, which is also the stored spec's."""
DEFAULT_POLICY = "thompson"
_MAX_POLICY_BYTES = 65_536

# What a left-out objective or schedule means. It is part of the format, so that a file and a PUT of its keys agree.
_OBJECTIVES = {"feducb-ue": "sites", "gossip-ucb": "sites", "pf-ucb": "sites"} | dict.fromkeys(
    ("aae-lcb", "aae-aae", "co-ucb"), "pooled"
)
_SCHEDULES: dict[str, dict[str, float]] = {name: {"growth": 1.2} for name in ("thompson", "fixed")} | {
    name: {"every": 1} for name in ("aae-lcb", "aae-aae", "co-ucb")
}


def _count_or_list(limit: int, what: str) -> Callable[[object], object]:
    def expand(value: object) -> object:
        if type(value) is not int and not isinstance(value, list):
            raise InputError(f"give a count or a list, not {shown(value)}")
        size = len(value) if isinstance(value, list) else value
        if not 1 <= size <= limit:
            raise InputError(f"an experiment takes 1 to {limit:,} {what}, not {shown(size)}")
        return value if isinstance(value, list) else [str(i) for i in range(size)]

    return expand


class AgentSpec(Model):
    """One agent. A bare name stands for an agent with all the defaults."""

    name: AgentName
    observes: Annotated[list[Name], Field(max_length=MAX_ARMS, fail_fast=True)] | None = None
    allowed: Annotated[list[Name], Field(min_length=1, max_length=MAX_ARMS, fail_fast=True)] | None = None
    gap: int = Field(1, ge=1, le=MAX_HORIZON)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return value if isinstance(value, dict | AgentSpec) else {"name": value}

    def document(self) -> str | dict[str, Any]:
        keys = self.model_dump(exclude_defaults=True)
        return keys if len(keys) > 1 else self.name


class SyncSpec(Model):
    mode: Literal["lockstep", "live"] = "live"
    every: int | None = Field(None, ge=1, le=MAX_HORIZON)
    growth: float | None = Field(None, gt=1, le=1000)
    interval: float = Field(60.0, ge=0.01, le=1e7)
    deadline: float | None = Field(None, gt=0, le=1e7)
    extras: dict[Name, Combine] = Field(default_factory=dict, max_length=MAX_EXTRAS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.every is None) == (self.growth is None):
            raise InputError("give either `every` or `growth`")
        if self.deadline is not None and self.mode == "live":
            raise InputError('`deadline` closes meetings, so it needs mode = "lockstep"')
        return self


class RewardSpec(Model):
    kind: Literal["real", "binary"] = "real"
    sigma: float | None = Field(None, ge=1e-15, le=MAX_VALUE)
    min: Value | None = None
    max: Value | None = None
    clip: bool = False
    goal: Literal["max", "min"] = "max"
    window: float = Field(600.0, gt=0, le=1e9)
    grace: float = Field(0.0, ge=0, le=1e9)
    default: Value | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bounds[0] >= self.bounds[1]:
            raise InputError("`min` must be below `max`")
        if self.default is not None and self.admit(self.default) != self.default:
            raise InputError("`default` must lie between `min` and `max`")
        return self

    @property
    def scale(self) -> float:
        """σ: as stated, or 1, or 1/2 for binary rewards."""
        return self.sigma or (0.5 if self.kind == "binary" else 1.0)

    @property
    def sign(self) -> float:
        """Multiply a reward by this, and larger is better."""
        return 1.0 if self.goal == "max" else -1.0

    @cached_property
    def bounds(self) -> tuple[float, float]:
        if self.kind == "binary":
            return 0.0, 1.0
        return -MAX_VALUE if self.min is None else self.min, MAX_VALUE if self.max is None else self.max

    def admit(self, value: float) -> float:
        """The reward as it enters a tally, or an error that says why it cannot."""
        if self.kind == "binary":
            if value == 0.0 or value == 1.0:
                return float(value)
            raise InputError(f"a binary reward is 0 or 1, not {shown(value)}")
        low, high = self.bounds
        if not low <= value <= high:
            if not -math.inf < value < math.inf:
                raise InputError(f"a reward must be a finite number, not {value}")
            if not self.clip:
                raise InputError(f"the reward {shown(value)} is outside {low:g} to {high:g}; see [reward] clip")
            return low if value < low else high
        return float(value)


class VerdictSpec(Model):
    control: Name | None = None
    min_effect: float | None = Field(None, gt=0, le=MAX_VALUE)
    confidence: float = Field(0.95, ge=0.5, lt=1)


class Spec(Model):
    """An experiment. Validation fills in whatever was left out, so that equal experiments have equal specs."""

    format: Literal[1] = 1
    name: ExperimentName
    arms: Annotated[
        list[Name],
        Field(fail_fast=True),
        BeforeValidator(_count_or_list(MAX_ARMS, "arms"), json_schema_input_type=int | list[str | int]),
    ]
    agents: (
        Annotated[
            list[AgentSpec],
            Field(fail_fast=True),
            BeforeValidator(
                _count_or_list(MAX_AGENTS, "agents"), json_schema_input_type=int | list[str | int | AgentSpec]
            ),
        ]
        | None
    ) = None
    horizon: int | None = Field(None, ge=1, le=MAX_HORIZON)
    seed: int = Field(0, ge=0, lt=2**63)
    objective: Objective = "traffic"
    policy: dict[str, JsonValue] = Field(default_factory=dict)
    sync: SyncSpec = Field(default_factory=lambda: SyncSpec(every=10))
    reward: RewardSpec = Field(default_factory=RewardSpec)
    verdict: VerdictSpec | None = None
    revision: int = Field(1, ge=1, lt=2**31)
    retired: list[Name] = Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True)
    removed: list[AgentName] = Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)
    finished: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        keys = {key: value for key, value in keys.items() if value is not None or key not in cls.model_fields}
        if type(keys.get("format")) is int and keys["format"] > FORMAT:
            raise InputError(f"format {shown(keys['format'])} needs a newer fedbandit; this one reads {FORMAT}")
        policy, sync = keys.get("policy", {}), keys.get("sync", {})
        if not isinstance(policy, dict) or not isinstance(sync, dict):
            return keys
        keys["policy"] = {"name": DEFAULT_POLICY} | policy
        name = str(keys["policy"]["name"])
        unscheduled = sync.get("every") is None and sync.get("growth") is None
        mode = "lockstep" if "agents" in keys and "horizon" in keys else "live"
        keys["sync"] = {"mode": mode} | sync | (_SCHEDULES.get(name, {"every": 10}) if unscheduled else {})
        return {"objective": _OBJECTIVES.get(name, "pooled" if _partly_observed(keys) else "traffic")} | keys

    @field_validator("policy")
    @classmethod
    def _storable(cls, policy: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if not isinstance(policy["name"], str):
            raise InputError(f"`name` must be text, not {shown(policy['name'])}")
        if len(json.dumps(policy, allow_nan=False, ensure_ascii=False).encode()) > _MAX_POLICY_BYTES:
            raise InputError(f"the settings take more than {_MAX_POLICY_BYTES:,} bytes")
        return policy

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if info.context == REPLY:
            return self
        _distinct(self.arms, "arms")
        _distinct([agent.name for agent in self.agents or []], "agents")
        self.known_arms(self.retired, "retired")
        self.known_arms([] if self.finished is None else [self.finished], "finished")
        if (control := self.verdict_rules.control) is not None and control not in self.arm_index:
            nearest = suggestion(control, self.arms)
            raise InputError(f"verdict.control: unknown arm {shown(control)}{nearest}")
        if self.sync.mode == "lockstep" and self.agents is None:
            raise InputError('lockstep needs `agents`, to know whom to wait for; or set [sync] mode = "live"')
        unobserved = set(self.arms) - set(self.retired)
        if not unobserved:
            raise InputError("at least one arm must stay in play")
        for agent in self.agents or []:
            self.known_arms(agent.observes or [], f"`observes` of agent {agent.name!r}")
            self.known_arms(agent.allowed or [], f"`allowed` of agent {agent.name!r}")
            if unobserved:
                seen = set(self.arms if agent.observes is None else agent.observes)
                unobserved -= seen.intersection(agent.allowed) if agent.allowed else seen
        if self.agents and unobserved:
            names = listed([arm for arm in self.arms if arm in unobserved])
            raise InputError(f"no agent observes (and is allowed) the arm {names}, so it could never be learned")
        return self

    @cached_property
    def arm_index(self) -> dict[str, int]:
        return {arm: i for i, arm in enumerate(self.arms)}

    @cached_property
    def agent_index(self) -> dict[str, int]:
        return {agent.name: i for i, agent in enumerate(self.agents or [])}

    @property
    def policy_name(self) -> str:
        return str(self.policy["name"])

    @property
    def verdict_rules(self) -> VerdictSpec:
        return self.verdict or VerdictSpec.model_construct()

    @property
    def control(self) -> int | None:
        """The control's position."""
        return None if self.verdict is None or self.verdict.control is None else self.arm_index[self.verdict.control]

    @cached_property
    def _playing(self) -> bytes:
        """Kept as bytes, as models compare and copy what they have cached."""
        retired = set(self.retired)
        return bytes(arm not in retired for arm in self.arms)

    @property
    def in_play(self) -> Array:
        """A mask of the arms that are not retired."""
        return np.frombuffer(self._playing, bool)

    def masks(self, agents: Sequence[AgentSpec]) -> tuple[Array, Array]:
        """The arms that each of the agents observes, and those in play that it is allowed: (agents, arms)."""
        observes, allowed = np.ones((2, len(agents), len(self.arms)), dtype=bool)
        for row, agent in enumerate(agents):
            for mask, arms in ((observes, agent.observes), (allowed, agent.allowed)):
                if arms is not None:
                    mask[row] = False
                    mask[row, self.known_arms(arms, agent.name)] = True
        return observes, allowed & self.in_play

    def known_arms(self, arms: Iterable[str], where: str) -> list[int]:
        """The arms' positions, or an error that names the first unknown one."""
        try:
            return [self.arm_index[arm] for arm in arms]
        except KeyError as unknown:
            arm = str(unknown.args[0])
            raise InputError(f"{where}: unknown arm {shown(arm)}{suggestion(arm, self.arms)}") from None

    def agent(self, name: str) -> AgentSpec | None:
        """The agent's settings, or None if it may not take part."""
        if name in self.removed:
            return None
        if self.agents is None:
            return AgentSpec(name=name)
        return self.agents[self.agent_index[name]] if name in self.agent_index else None

    def document(self) -> dict[str, Any]:
        """The spec as JSON, which validates back to an equal spec."""
        keys = self.model_dump(exclude={"agents"}, exclude_none=True)
        return keys | ({} if self.agents is None else {"agents": [agent.document() for agent in self.agents]})


def _distinct(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{what}: {Counter(names).most_common(1)[0][0]!r} is named twice")


def _partly_observed(keys: dict[str, Any]) -> bool:
    arms, agents = keys.get("arms"), keys.get("agents")
    size = len(arms) if isinstance(arms, list) else arms
    tables = [agent for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []
    return any(isinstance(table.get("observes"), list) and len(table["observes"]) != size for table in tables)
