"""A reward as an application or a feed hands it in."""

from datetime import datetime
from numbers import Integral
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import Model, Text

MAX_KEY = 1024
"""Characters in a key or a decision's id."""

Status = Literal["accepted", "duplicate", "expired", "unknown", "ignored", "invalid"]
Key = Annotated[Text, Field(min_length=1, max_length=MAX_KEY)]


def instant(value: object) -> float | None:
    """An RFC 3339 time as seconds since 1970."""
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(value.upper() if isinstance(value, str) else "")
    except ValueError:
        raise InputError(f"a time is written like 2030-01-31T12:00:00Z (RFC 3339), not {shown(value)}") from None
    if moment.tzinfo is None:
        raise InputError(f"the time {shown(value)} has no zone; end it with Z or an offset such as +01:00")
    return moment.timestamp()


def _truth_as_number(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


class RewardEvent(Model):
    """The reward of one decision, named by its `id` or by the `key` that it was made for."""

    id: Key | None = None
    key: Key | None = None
    value: Annotated[float, BeforeValidator(_truth_as_number, json_schema_input_type=float | bool)]
    time: Annotated[float | None, BeforeValidator(instant, json_schema_input_type=str | None)] = None

    @model_validator(mode="after")
    def _names_a_decision(self) -> Self:
        if self.id is None and self.key is None:
            raise InputError("a reward needs its decision's `id` or `key`")
        return self


def checked_key(key: object, what: str) -> str:
    text = key if isinstance(key, str | bool) or not isinstance(key, Integral) else str(key)
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY:
        raise InputError(f"the {what} must be a whole number or 1 to {MAX_KEY:,} characters, not {shown(key)}")
    return text.encode(errors="backslashreplace").decode()
