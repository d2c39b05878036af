"""The bodies of answers to syncs. Many agents get the same view, so each form of it is written once."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic_core import to_json

from fedbandit_protocol.messages.compact import ViewPacker
from fedbandit_protocol.messages.view import FIELDS, View


def encode(document: object) -> bytes:
    """JSON, in which a number that is not finite is null."""
    return to_json(document, inf_nan_mode="null")


class Reply(NamedTuple):
    status: int
    body: bytes


class Replies:
    def __init__(self) -> None:
        self._packer = ViewPacker()
        self._view: View | None = None
        self._plain: dict[frozenset[str], Reply] = {}

    def plain(self, view: View, fields: Collection[str]) -> Reply:
        if view is not self._view:
            self._view, self._plain = view, {}
        key = frozenset(fields)
        if key not in self._plain:
            self._plain[key] = Reply(200, encode(view.document([name for name in FIELDS if name in key])))
        return self._plain[key]

    def compact(self, view: View, fields: Collection[str], held: int | None) -> Reply:
        return Reply(200, self._packer.pack(view, tuple(fields), held))
