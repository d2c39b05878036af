"""Errors that a user is meant to read, and their form on the wire (RFC 9457)."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

Location = tuple[str | int, ...]
"""The keys and list positions that lead to a value, such as `("feeds", 1, "path")`."""

PROBLEM_MEDIA_TYPE = "application/problem+json"
_TYPE_PREFIX = "urn:fedbandit:problem:"

PROBLEMS: dict[str, tuple[int, str]] = {
    "malformed-body": (400, "The body cannot be read"),
    "unauthenticated": (401, "A valid token is needed"),
    "forbidden": (403, "This token does not open this route"),
    "not-found": (404, "No such route"),
    "unknown-experiment": (404, "No such experiment"),
    "unknown-agent": (404, "The experiment has no such agent"),
    "unknown-token": (404, "No such token"),
    "no-report": (404, "The agent has not reported yet"),
    "method-not-allowed": (405, "The route does not take this method"),
    "spec-conflict": (409, "An experiment of this name exists with another spec"),
    "stale-report": (409, "A newer report is stored"),
    "conflicting-report": (409, "This seq is stored with another tally"),
    "other-writer": (409, "Another process writes this agent's reports"),
    "other-experiment": (409, "The report belongs to another experiment of this name"),
    "other-spec": (409, "The report follows a revision that this server does not have"),
    "unknown-base": (409, "The compact report's base is not the stored report"),
    "name-taken": (409, "This agent name is taken"),
    "experiment-full": (409, "The experiment cannot take another agent"),
    "body-too-large": (413, "The body is too large"),
    "invalid-input": (422, "The input is not valid"),
    "rate-limited": (429, "Too many syncs"),
    "unavailable": (503, "Try again shortly"),
    "agent-too-old": (503, "The agent is of an earlier release than the server"),
}
"""Every cause of a refusal, with its HTTP status and title."""


class FedbanditError(Exception):
    """Something that the user can put right; the message says how."""


class InputError(FedbanditError, ValueError):
    """A file, argument or request that is not valid.

    `key` says what is at fault, so that its line in a file can be found: a key's name, or its whole `Location`.
    """

    def __init__(self, message: str, key: str | Location | None = None) -> None:
        super().__init__(message)
        self.location = key if isinstance(key, tuple) else ()
        names = [step for step in self.location if isinstance(step, str)]
        self.key = key if isinstance(key, str) else names[-1] if names else None


class Problem(FedbanditError):
    """A refused request. `kind` is a key of `PROBLEMS`, or whatever a newer server sent."""

    def __init__(self, kind: str, detail: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(kind, detail, status)
        self.kind = kind
        self.detail = detail
        self.status = status or PROBLEMS[kind][0]
        self.retry_after = retry_after or int(kind == "unavailable")
        """The seconds after which the client should try again, if the server can tell."""

    def __str__(self) -> str:
        return self.detail

    def document(self) -> dict[str, Any]:
        title = PROBLEMS[self.kind][1] if self.kind in PROBLEMS else self.kind
        return {"type": _TYPE_PREFIX + self.kind, "title": title, "status": self.status, "detail": self.detail}

    @classmethod
    def from_document(cls, document: Any, status: int) -> "Problem | None":
        """None unless it is one of ours. A gateway may have problem documents of its own."""
        if not (isinstance(document, dict) and str(document.get("type")).startswith(_TYPE_PREFIX)):
            return None
        return cls(document["type"].removeprefix(_TYPE_PREFIX), str(document.get("detail")), status)


def shown(value: object, width: int = 60) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def listed(values: Sequence[object], most: int = 12) -> str:
    """Some of a user's values for a message."""
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value) for value in values[:most]) + more


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else the choices."""
    choices = list(known)
    composed = unicodedata.normalize("NFC", word[:1000])
    for choice in choices[:1000]:
        if choice != word and unicodedata.normalize("NFC", choice) == composed:
            return f"; it looks like a known one, but its accents are encoded as {word!a} and not {choice!a}"
    folded = {choice.casefold(): choice for choice in choices[:1000]}
    close = difflib.get_close_matches(word[:100].casefold(), folded, n=1)
    if close:
        return f"; did you mean {folded[close[0]]!r}?"
    return f"; known: {listed(choices, 20)}" if choices else ""
