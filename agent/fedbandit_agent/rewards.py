"""A reward as an application or a feed hands it in."""

from numbers import Integral, Real
from typing import Annotated, Literal, NamedTuple, Self
from uuid import UUID

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.parsing import Model, Text
from fedbandit_protocol.experiment.times import instant

MAX_KEY = 1024
"""Characters in a key or a decision's id."""

Status = Literal["accepted", "duplicate", "expired", "unknown", "ignored", "invalid"]
Key = Annotated[Text, Field(min_length=1, max_length=MAX_KEY)]


def _time(value: object) -> float | None:
    return None if value is None else instant(value if isinstance(value, str) else repr(value))


def _truth_as_number(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


class Reward(NamedTuple):
    """The reward of one decision, named by its `id` or else by the `key` that it was made for."""

    id: str | None
    key: str | None
    value: float
    time: float | None = None
    """When it happened, in seconds since 1970."""
    metric: str | None = None
    """The metric that the value is of, if it is not the reward itself."""
    event: str | None = None
    """A name for what happened, by which a retry is known."""


class RewardEvent(Model):
    """A reward as JSON, at the sidecar or in a feed. It names its decision's `id`, or the `key` that it was for."""

    id: Key | None = None
    key: Key | None = None
    value: Annotated[float, BeforeValidator(_truth_as_number, json_schema_input_type=float | bool)]
    time: Annotated[float | None, BeforeValidator(_time, json_schema_input_type=str | None)] = None
    metric: Key | None = Field(None, description="The metric that the value is of; left out, it is the reward")
    event: Key | None = Field(None, description="Names what happened, so that a retry is known for a duplicate")

    @model_validator(mode="after")
    def _names_a_decision(self) -> Self:
        if self.id is None and self.key is None:
            raise InputError("a reward needs its decision's `id` or `key`")
        return self

    def as_reward(self) -> Reward:
        return Reward(self.id, self.key, self.value, self.time, self.metric, self.event)


def checked_key(key: object, what: str) -> str:
    text = key if isinstance(key, str | bool) or not isinstance(key, Integral | UUID) else str(key)
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY:
        raise InputError(f"the {what} must be a whole number, a UUID or 1 to {MAX_KEY:,} characters, not {shown(key)}")
    return text.encode(errors="backslashreplace").decode()


def checked_number(value: object) -> float:
    if not isinstance(value, (float, int, Real, np.bool_)) and not hasattr(value, "as_integer_ratio"):
        raise InputError(f"a reward's value must be a number, not {shown(value)}")
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        raise InputError(f"a reward's size is at most {MAX_VALUE:g}") from None
