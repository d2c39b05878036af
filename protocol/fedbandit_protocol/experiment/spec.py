"""The experiment spec: the part of an experiment file that the server and all agents share."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Final, Literal, Self, cast

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from ..arrays import Array
from ..errors import InputError, listed, shown, suggestion
from .limits import MAX_AGENTS, MAX_ARMS, MAX_FEATURES, MAX_HORIZON, MAX_METRICS, MAX_NUMBERS
from .parsing import REPLY, AgentName, ExperimentName, Model, Name
from .sections import AgentSpec, MetricSpec, PrivacySpec, RewardSpec, SyncSpec, VerdictSpec

Objective = Literal["traffic", "sites", "pooled", "personal"]

FORMAT = 1
"""The version of the experiment file's format, which is also the stored spec's."""
DEFAULT_POLICY = "thompson"
NUMBER: Final = "number"
_MAX_POLICY_BYTES = 65_536
_SPREAD_WITH_NO_WINNER = 0.05
"""The part of the decisions that `floor = "auto"` spreads over all arms where no one arm need win."""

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


def _number_or_categories(value: object) -> object:
    if value == NUMBER:
        return value
    if not (isinstance(value, list) and value and all(isinstance(each, str | int) for each in value)):
        raise InputError(f'give "number", or the categories, such as ["phone", "desktop"]; not {shown(value)}')
    categories = [category_text(each) for each in value]
    _distinct(categories, "the categories")
    return categories


def category_text(value: str | int) -> str:
    """Whole numbers and truth values are categories too, spelt as in JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def _is_empty(value: object) -> bool:
    return not value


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
    sticky: float | None = Field(None, gt=0, le=1e10)
    context: dict[Name, Annotated[list[Name] | Literal["number"], BeforeValidator(_number_or_categories)]] = Field(
        default_factory=dict, max_length=MAX_FEATURES, exclude_if=_is_empty
    )
    metrics: dict[Name, MetricSpec] = Field(default_factory=dict, max_length=MAX_METRICS, exclude_if=_is_empty)
    values: dict[Name, JsonValue] = Field(default_factory=dict, max_length=MAX_ARMS, exclude_if=_is_empty)
    """What OFREP serves for each arm, in place of its name."""
    privacy: PrivacySpec | None = None
    revision: int = Field(1, ge=1, lt=2**31)
    retired: list[Name] = Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True)
    removed: list[AgentName] = Field(default_factory=list, max_length=MAX_AGENTS, fail_fast=True)
    finished: Name | None = None
    paused: list[Name] = Field(default_factory=list, max_length=MAX_ARMS, fail_fast=True, exclude_if=_is_empty)
    resumed: dict[Name, int] = Field(default_factory=dict, max_length=MAX_ARMS, exclude_if=_is_empty)
    """How often each arm's guardrail evidence has started anew."""
    folded: int = Field(0, ge=0, exclude_if=_is_empty)
    """How many agents' reports have been merged into one."""
    earlier: dict[str, list[JsonValue]] = Field(default_factory=dict, exclude_if=_is_empty)
    """The values that settings had before they were revised, by keys such as `policy.floor`. None is for left out."""
    old_defaults: bool = Field(False, exclude_if=_is_empty)
    """Set on an experiment that was stored before 0.3.0: left out, `floor` is 0 and `half_life` "never"."""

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
        _check_combinations(self)  # A site's privacy must not rest on its server's having done so.
        if info.context == REPLY:
            return self
        _check_values(self)
        _distinct(self.arms, "arms")
        _distinct([agent.name for agent in self.agents or []], "agents")
        self.known_arms(self.retired, "retired")
        self.known_arms(self.paused, "paused")
        self.known_arms([] if self.finished is None else [self.finished], "finished")
        if (control := self.verdict_rules.control) is not None and control not in self.arm_index:
            nearest = suggestion(control, self.arms)
            raise InputError(f"verdict.control: unknown arm {shown(control)}{nearest}")
        if self.sync.mode == "lockstep" and self.agents is None:
            raise InputError('lockstep needs `agents`, to know whom to wait for; or set [sync] mode = "live"')
        unobserved = set(self.arms) - set(self.retired)
        if not unobserved.difference(self.paused):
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
    def defaults_to_auto(self) -> bool:
        return self.policy_name == DEFAULT_POLICY and self.sync.mode == "live" and not self.old_defaults

    @property
    def _defaults(self) -> tuple[float | str, Literal["auto", "never"]]:
        """Of `floor` and `half_life`."""
        return ("auto", "auto") if self.defaults_to_auto else (0, "never")

    @property
    def _floor(self) -> JsonValue:
        return self._defaults[0] if self.policy.get("floor") is None else self.policy["floor"]

    @property
    def floor(self) -> float:
        """The least probability of any arm, for as long as the experiment runs."""
        if self._floor == "auto" and not self.floor_ends:
            return _SPREAD_WITH_NO_WINNER / int(self.in_play.sum())
        if isinstance(floor := self._floor, dict):
            return min(cast(float, floor.get(arm, 0.0)) for arm in self.arms)
        return floor if isinstance(floor, int | float) else 0.0

    @property
    def floor_ends(self) -> bool:
        """Whether the arms that the verdict has not ruled out get a share, which takes one arm that can win."""
        return self._floor == "auto" and not self.context and self.objective != "personal"

    @property
    def half_life(self) -> float | Literal["auto"] | None:
        """None if no reward is ever forgotten."""
        half_life = self.reward.half_life or self._defaults[1]
        return None if half_life == "never" else half_life

    @property
    def half_life_seconds(self) -> float | None:
        return None if self.half_life == "auto" else self.half_life

    @property
    def default_reward(self) -> float | None:
        """What a decision with no reward counts as. Under privacy it must count, or the counts would tell of it."""
        if self.privacy and self.reward.default is None:
            return self.reward.bounds[self.reward.goal == "min"]
        return self.reward.default

    @property
    def has_guardrails(self) -> bool:
        return any(metric.limit is not None for metric in self.metrics.values())

    @property
    def chooses_by_context(self) -> bool:
        """Under a `fixed` split, the context only serves the figures."""
        return bool(self.context) and self.policy_name != "fixed"

    @property
    def retries_arms(self) -> bool:
        return any(metric.retry is not None for metric in self.metrics.values())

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
        out = {*self.retired, *self.paused}
        return bytes(arm not in out for arm in self.arms)

    @property
    def in_play(self) -> Array:
        """A mask of the arms that are neither retired nor paused."""
        return np.frombuffer(self._playing, bool)

    @property
    def context_columns(self) -> int:
        """Two for a number, one for each category and one for any other, and one for the constant."""
        return 1 + sum(2 if kind == NUMBER else len(kind) + 1 for kind in self.context.values())

    @property
    def cells_per_agent(self) -> int:
        """The measure of one agent's statistics: its arms, each of which counts for more with `[context]`."""
        return len(self.arms) * (1 + self.context_columns**2 // 32) if self.context else len(self.arms)

    def masks(self, agents: Sequence[AgentSpec]) -> tuple[Array, Array]:
        """The arms that each of the agents observes, and those that it may choose: (agents, arms)."""
        observes, allowed = np.ones((2, len(agents), len(self.arms)), dtype=bool)
        for row, agent in enumerate(agents):
            for mask, arms in ((observes, agent.observes), (allowed, agent.allowed)):
                if arms is not None:
                    mask[row] = False
                    mask[row, self.known_arms(arms, agent.name)] = True
        allowed[:, self.known_arms(self.retired, "retired")] = False
        return observes, without_paused(allowed, self.in_play)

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

    def explicit_document(self, stored: "Spec | None" = None) -> dict[str, Any]:
        """With `thompson`'s `floor` and `half_life` written out, as they are meant here or in the `stored` spec."""
        keys = self.document()
        if self.policy_name != DEFAULT_POLICY:
            return keys
        floor, half_life = (stored or self)._defaults
        return keys | {"policy": {"floor": floor} | keys["policy"], "reward": {"half_life": half_life} | keys["reward"]}


def without_paused(allowed: Array, playing: Array) -> Array:
    """Each site's allowed arms that are in play. A site that a pause would leave with none goes on with its own."""
    left = allowed & playing
    return np.where(left.any(-1, keepdims=True), left, allowed)


def _check_combinations(spec: Spec) -> None:
    policy, half_life = spec.policy_name, spec.half_life
    if half_life is not None and policy != DEFAULT_POLICY:
        raise InputError(f"reward.half_life needs policy.name = {DEFAULT_POLICY!r}, not {shown(policy)}", "half_life")
    if spec.context:
        if policy in _OBJECTIVES:
            raise InputError(
                f"[context] does not go with policy.name = {shown(policy)}, whose paper has none", "context"
            )
        if spec.objective == "personal":
            advice = "declare the site as a category instead"
            raise InputError(f'[context] does not go with objective = "personal"; {advice}', "objective")
        columns = spec.context_columns
        if (sums := len(spec.arms) * (columns + 1) * (columns + 2) // 2) > MAX_NUMBERS:
            raise InputError(
                f"[context] makes {columns:,} columns, which with {len(spec.arms):,} `arms` take {sums:,} sums; "
                f"the limit is {MAX_NUMBERS:,}",
                "context",
            )
    if spec.privacy:
        if policy not in (DEFAULT_POLICY, "fixed"):
            raise InputError(f"[privacy] needs policy.name = 'thompson' or 'fixed', not {shown(policy)}", "privacy")
        if not spec.reward.is_bounded:
            raise InputError('[privacy] needs bounded rewards: [reward] min and max, or kind = "binary"', "privacy")
        others = {"[context]": spec.context, "[metrics]": spec.metrics, "sync.extras": spec.sync.extras}
        if used := [key for key, value in others.items() if value]:
            raise InputError(f"[privacy] does not go with {used[0]}, whose sums have no noise", "privacy")
    if spec.sticky and spec.sync.mode == "lockstep":
        raise InputError('`sticky` is for the keys of an application, so it needs sync.mode = "live"', "sticky")


def _check_values(spec: Spec) -> None:
    spec.known_arms(spec.values, "values")
    if spec.values and (lacking := [arm for arm in spec.arms if spec.values.get(arm) is None]):
        raise InputError(f"[values] gives none for the arm {listed(lacking)}; a flag's values have one type", "values")
    if len({float if type(value) is int else type(value) for value in spec.values.values()}) > 1:
        raise InputError("[values] mixes types; a flag's values have one", "values")
    if len(json.dumps(spec.values, allow_nan=False)) > 16 * _MAX_POLICY_BYTES:
        raise InputError(f"[values] takes more than {16 * _MAX_POLICY_BYTES:,} bytes", "values")


def _distinct(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{what}: {Counter(names).most_common(1)[0][0]!r} is named twice")


def _partly_observed(keys: dict[str, Any]) -> bool:
    arms, agents = keys.get("arms"), keys.get("agents")
    size = len(arms) if isinstance(arms, list) else arms
    tables = [agent for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []
    return any(isinstance(table.get("observes"), list) and len(table["observes"]) != size for table in tables)
