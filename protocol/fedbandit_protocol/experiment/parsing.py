"""Checking outside data against a model, with errors that name the key and what to do."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json

from ..errors import InputError, Location, Problem, shown, suggestion
from .limits import MAX_KEYS, MAX_NAME, MAX_VALUE

M = TypeVar("M", bound=BaseModel)
REPLY = {"reply": True}
"""The validation context of a server's reply, which is trusted to be consistent."""

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Model(BaseModel):
    """Immutable, strictly typed settings: no unknown keys, no NaN, no text for numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def whole_number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def check_name(name: str) -> str:
    """Names are any printable text."""
    if not name.strip() or len(name) > MAX_NAME:
        raise InputError(f"a name takes 1 to {MAX_NAME} characters, not {shown(name)}")
    if _CONTROL.search(name):
        raise InputError(f"the name {shown(name)} holds a control character")
    return name


def check_agent_name(name: str) -> str:
    if check_name(name) in (".", ".."):
        raise InputError(f"the name {name!r} cannot be part of a URL")
    return name


def check_experiment_name(name: str) -> str:
    if "/" in check_agent_name(name):
        raise InputError(f"an experiment's name cannot hold '/': {shown(name)}")
    return name


Text = Annotated[str, BeforeValidator(whole_number_as_text, json_schema_input_type=str | int)]
Name = Annotated[Text, AfterValidator(check_name)]
AgentName = Annotated[Text, AfterValidator(check_agent_name)]
ExperimentName = Annotated[Text, AfterValidator(check_experiment_name)]
Value = Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """The order of names: 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))], name


def parse(model: type[M], data: object, *where: str | int) -> M:
    """A file's section or a request's decoded body; `where` is the section's location."""
    if isinstance(data, dict) and _count_keys(data) > MAX_KEYS:
        raise InputError(f"{dotted(where) or 'it'} has more than {MAX_KEYS:,} keys")
    return _checked(model, lambda: model.model_validate(data), where)


def _count_keys(table: dict[Any, Any]) -> int:
    """Of a table and those within it. A list stops at its first bad item, so only that one's keys could add up."""
    count, tables = 0, [table]
    while tables and (count := count + len(tables[-1])) <= MAX_KEYS:
        for value in tables.pop().values():
            if type(value) is dict:
                tables.append(value)
            elif type(value) is list and value and type(value[0]) is dict:
                tables.append(max((item for item in value if type(item) is dict), key=len))
    return count


def read_json(body: bytes | bytearray) -> Any:
    try:
        return from_json(body)
    except ValueError as error:
        raise Problem("malformed-body", f"the body is not JSON: {error}") from None


def encode(document: object) -> bytes:
    """JSON, in which a number that is not finite is null."""
    return to_json(document, inf_nan_mode="null")


def parse_json(model: type[M], body: bytes) -> M:
    """A request's body."""
    if body.count(b":") > MAX_KEYS:
        return parse(model, read_json(body))
    return _checked(model, lambda: model.model_validate_json(body), ())


def parse_reply(model: type[M], data: object) -> M:
    """A server's reply. Unknown keys are ignored, and it is trusted to be consistent."""
    return _checked(model, lambda: model.model_validate(data, extra="ignore", context=REPLY), ("the server's reply",))


def _checked(model: type[M], validate: Callable[[], M], where: Location) -> M:
    try:
        return validate()
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    if errors[0]["type"] == "json_invalid":
        raise Problem("malformed-body", errors[0]["msg"])
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    causes = [error for error in errors if error["type"] == "extra_forbidden"] or errors
    raise InputError("; ".join(_describe(model, error, where) for error in causes[:3]), (*where, *causes[0]["loc"]))


def _describe(model: type[BaseModel], error: ErrorDetails, where: Location) -> str:
    location = list(error["loc"])
    if error["type"] == "extra_forbidden":
        key = str(location.pop())
        text = f"unknown key {shown(key)}{suggestion(key, _keys_at(model, location))}"
    elif error["type"] == "missing":
        text = f"the key {location.pop()!r} is missing"
    elif error["type"] == "value_error":
        text = str(error["ctx"]["error"])
    elif isinstance(error["input"], dict | list):
        text = error["msg"]
    else:
        text = f"{error['msg']}, not {shown(error['input'])}"
    path = dotted((*where, *location[:6]))
    return f"{path}: {text}" if path else text


def dotted(location: Location) -> str:
    """A location for a message, such as `feeds[1].path`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{shown(step)[1:-1]}" for step in location)
    return "".join(steps).lstrip(".")


def _keys_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
