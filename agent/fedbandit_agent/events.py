"""A reward as an application or a feed hands it in."""

from numbers import Integral
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import BeforeValidator, Field, model_validator

from fedbandit_protocol.errors import InputError, shown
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


class RewardEvent(Model):
    """The reward of one decision, named by its `id` or by the `key` that it was made for."""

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


def checked_key(key: object, what: str) -> str:
    text = key if isinstance(key, str | bool) or not isinstance(key, Integral | UUID) else str(key)
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY:
        raise InputError(f"the {what} must be a whole number, a UUID or 1 to {MAX_KEY:,} characters, not {shown(key)}")
    return text.encode(errors="backslashreplace").decode()
