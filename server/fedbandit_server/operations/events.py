"""Events: storing one with the transaction that causes it, listing them, and handing them to the webhook."""

import json
import secrets
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import func, select

from fedbandit_protocol.experiment.parsing import encode
from fedbandit_protocol.verdict.events import Matter

from ..storage.schema import events
from .transaction import Transaction

MAX_EVENTS = 1000
"""Of one experiment. The oldest make room."""
_HOUR, _MOST_OF_SUBJECT, _MOST_OF_TYPE = 3600.0, 5, 30
"""A matter past these limits for the last hour waits, and is told of later if it still holds."""
CLAIM_SECONDS = 12.0
"""For so long no other replica sends an event that one has claimed."""
_LONGEST_PAUSE = 300.0


def add(transaction: Transaction, matter: Matter) -> None:
    """Under the experiment's lock."""
    connection, experiment, now = transaction.connection, transaction.experiment, transaction.now
    own, name = events.c.experiment == experiment.key, experiment.spec.name
    event = {"id": f"evt_{secrets.token_hex(12)}", "time": now, "experiment": name, "type": matter.type}
    event |= {"text": f"{name}: {matter.wording()}"}
    event |= {key: value for key, value in (("arm", matter.arm), ("site", matter.site)) if value is not None}
    number = (connection.scalar(select(func.max(events.c.number)).where(own)) or 0) + 1
    row = {"experiment": experiment.key, "number": number, "time": now, "subject": matter.subject}
    connection.execute(events.insert(), row | {"event": encode(event), "due": now, "attempts": 0})
    connection.execute(events.delete().where(own, events.c.number <= number - MAX_EVENTS))


def add_within_limits(transaction: Transaction, matters: list[Matter]) -> list[Matter]:
    """Add those that would not flood anyone, and give the others."""
    lately = events.c.experiment == transaction.experiment.key, events.c.time > transaction.now - _HOUR
    subjects = list(transaction.connection.scalars(select(events.c.subject).where(*lately))) if matters else []
    counts, waiting = Counter(subjects + [subject.partition(" ")[0] for subject in subjects]), []
    for matter in matters:
        if counts[matter.subject] < _MOST_OF_SUBJECT and counts[matter.type] < _MOST_OF_TYPE:
            add(transaction, matter)
            counts.update([matter.subject, matter.type])
        else:
            waiting.append(matter)
    return waiting


def tell_of_news(transaction: Transaction, holding: Iterable[Matter]) -> bool:
    """Add an event for each of the matters that hold now, unless one has told of it. False if some must wait."""
    reports, by_subject = transaction.experiment.reports, {matter.subject: matter for matter in holding}
    before = reports.notes.told
    news = [matter for subject, matter in by_subject.items() if matter.degree > before.get(subject, -1.0)]
    waiting = {matter.subject for matter in add_within_limits(transaction, news)}
    told = {subject: matter.degree for subject, matter in by_subject.items() if subject not in waiting}
    if told != before:
        reports.notes.told, reports.notes_unsaved = told, True
    return not waiting


def list_events(transaction: Transaction) -> dict[str, Any]:
    rows = select(events.c.event).where(events.c.experiment == transaction.experiment.key).order_by(events.c.number)
    return {"events": [json.loads(event) for event in transaction.connection.scalars(rows)]}


def last_id(transaction: Transaction) -> str | None:
    rows = select(events.c.event).where(events.c.experiment == transaction.experiment.key)
    event = transaction.connection.scalar(rows.order_by(events.c.number.desc()).limit(1))
    return str(json.loads(event)["id"]) if event else None


class Claim(NamedTuple):
    experiment: int
    number: int
    attempts: int
    event: bytes


def claim_next(transaction: Transaction) -> Claim | None:
    """The event that has been due for the longest. Should this replica die, the claim runs out."""
    due = select(*events.c[Claim._fields]).where(events.c.due <= transaction.now)
    first = due.order_by(events.c.due, events.c.number).limit(1).with_for_update(skip_locked=True)
    if (row := transaction.connection.execute(first).first()) is None:
        return None
    _set_due(transaction, claim := Claim(*row), transaction.now + CLAIM_SECONDS)
    return claim


def settle(transaction: Transaction, claim: Claim, delivered: bool) -> None:
    pause = min(2.0 ** min(claim.attempts, 16), _LONGEST_PAUSE)
    _set_due(transaction, claim, None if delivered else transaction.now + pause)


def _set_due(transaction: Transaction, claim: Claim, due: float | None) -> None:
    row = events.update().where(events.c.experiment == claim.experiment, events.c.number == claim.number)
    transaction.connection.execute(row.values(due=due, attempts=claim.attempts + 1))
