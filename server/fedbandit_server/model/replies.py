"""The JSON of answers and of stored documents."""

from typing import NamedTuple

from pydantic_core import to_json


def encode(document: object) -> bytes:
    """JSON, in which a number that is not finite is null."""
    return to_json(document, inf_nan_mode="null")


class Reply(NamedTuple):
    """The answer to a sync."""

    status: int
    body: bytes
    counted: int = 0
    """The bytes on the wire that were committed for it in advance."""
