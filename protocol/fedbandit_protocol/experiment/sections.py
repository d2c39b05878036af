"""The tables within a spec."""

import math
import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import InputError, shown
from .limits import MAX_ARMS, MAX_EXTRAS, MAX_HORIZON, MAX_VALUE
from .parsing import AgentName, Model, Name, Value

Combine = Literal["sum", "mean", "min", "max"]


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
    watch: bool | None = None
    extras: dict[Name, Combine] = Field(default_factory=dict, max_length=MAX_EXTRAS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.every is None) == (self.growth is None):
            raise InputError("give either `every` or `growth`")
        if self.deadline is not None and self.mode == "live":
            raise InputError('`deadline` closes meetings, so it needs mode = "lockstep"')
        if self.watch and self.mode == "lockstep":
            raise InputError('`watch` waits for revisions, so it needs mode = "live"')
        return self


class Measure(Model):
    """What the reward and a metric have in common: which values there are, and which are better."""

    noun: ClassVar[str]
    section: ClassVar[str]

    kind: Literal["real", "binary"] = "real"
    min: Value | None = None
    max: Value | None = None
    clip: bool = False
    goal: Literal["max", "min"] = "max"
    default: Value | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bounds[0] >= self.bounds[1]:
            raise InputError("`min` must be below `max`")
        if self.default is not None and self.admit(self.default) != self.default:
            raise InputError("`default` must lie between `min` and `max`")
        return self

    @property
    def sign(self) -> float:
        """Multiply a value by this, and larger is better."""
        return 1.0 if self.goal == "max" else -1.0

    @property
    def is_bounded(self) -> bool:
        return self.kind == "binary" or None not in (self.min, self.max)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        if self.kind == "binary":
            return 0.0, 1.0
        return -MAX_VALUE if self.min is None else self.min, MAX_VALUE if self.max is None else self.max

    def text(self, value: float) -> str:
        """A mean as every message and table shows it: a rate in percent."""
        return f"{100 * value:.3g}%" if self.kind == "binary" else f"{value:,.4g}"

    def difference_text(self, value: float, sign: str = "+") -> str:
        """That of two rates is in percentage points."""
        return f"{100 * value:{sign}.3g} pt" if self.kind == "binary" else f"{value:{sign},.3g}"

    def admit(self, value: float) -> float:
        """The value as it enters a tally, or an error that says why it cannot."""
        if self.kind == "binary":
            if value == 0.0 or value == 1.0:
                return float(value)
            raise InputError(f"a binary {self.noun} is 0 or 1, not {shown(value)}")
        low, high = self.bounds
        if not low <= value <= high:
            if not -math.inf < value < math.inf:
                raise InputError(f"a {self.noun} must be a finite number, not {value}")
            if not self.clip:
                raise InputError(
                    f"the {self.noun} {shown(value)} is outside {low:g} to {high:g}; see [{self.section}] clip"
                )
            return low if value < low else high
        return float(value)


class RewardSpec(Measure):
    noun: ClassVar[str] = "reward"
    section: ClassVar[str] = "reward"

    sigma: float | None = Field(None, ge=1e-15, le=MAX_VALUE)
    window: float = Field(600.0, gt=0, le=1e9)
    grace: float = Field(0.0, ge=0, le=1e9)
    half_life: float | Literal["auto", "never"] | None = None
    """`Spec.half_life` has what it means where it is left out."""
    combine: Literal["first", "sum"] | None = None

    @field_validator("half_life", mode="before")
    @classmethod
    def _seconds_or_a_word(cls, value: Any) -> Any:
        if value not in (None, "auto", "never") and not (type(value) in (int, float) and 1e-3 <= value <= 1e9):
            raise InputError(f'give "auto", "never", or seconds from 0.001 to 1e9, not {shown(value)}')
        return value

    @model_validator(mode="after")
    def _can_be_added(self) -> Self:
        if self.combine == "sum" and self.kind == "binary":
            raise InputError('combine = "sum" adds real rewards up, so it does not go with kind = "binary"')
        return self

    @property
    def scale(self) -> float:
        """σ: as stated, or 1, or 1/2 for binary rewards."""
        return self.sigma or (0.5 if self.kind == "binary" else 1.0)


class MetricSpec(Measure):
    """Something that is watched, and not optimised. With a `limit` it is a guardrail."""

    noun: ClassVar[str] = "metric's value"
    section: ClassVar[str] = "metrics"

    limit: Value | None = None
    retry: float | None = Field(None, gt=0, le=1e9)
    """The seconds after which an arm that it has paused is tried again."""
    window: float | None = Field(None, gt=0, le=1e9)
    """Left out, it is the reward's."""

    @model_validator(mode="after")
    def _limit_can_hold(self) -> Self:
        if self.limit is not None and not self.bounds[0] <= self.limit <= self.bounds[1]:
            raise InputError(f"`limit` is a mean, so it lies between {self.bounds[0]:g} and {self.bounds[1]:g}")
        if self.retry is not None and self.limit is None:
            raise InputError("`retry` is for the arms that a guardrail pauses, so it needs a `limit`")
        return self


class PrivacySpec(Model):
    epsilon: float = Field(ge=0.001, le=100)


class VerdictSpec(Model):
    control: Name | None = None
    min_effect: float | str | None = None
    """In the reward's units, or as a part of the baseline, such as "2%"."""
    confidence: float = Field(0.95, ge=0.5, lt=1)

    @field_validator("min_effect", mode="before")
    @classmethod
    def _positive(cls, effect: Any) -> Any:
        size: Any = percent(effect) if isinstance(effect, str) else effect
        if effect is not None and not (type(size) in (int, float) and 0 < size <= MAX_VALUE):
            raise InputError(f'give a number above 0, or a part of the baseline such as "2%"; not {shown(effect)}')
        return effect


def percent(text: str) -> float | None:
    """0.02 for "2%"; None for what is not written so."""
    found = re.fullmatch(r"\s*([-+]?[0-9]*\.?[0-9]+)\s*%\s*", text)
    return float(found[1]) / 100 if found else None
