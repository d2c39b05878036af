"""The jobs that create, revise and delete an experiment."""

import hashlib
import json
import logging
from typing import Any

from sqlalchemy import Connection, select

from fedbandit_protocol.errors import Problem, listed, shown
from fedbandit_protocol.experiment import revisions
from fedbandit_protocol.experiment.parsing import encode, natural_key
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.verdict.events import Matter

from ..model.experiment import ExperimentState
from ..storage import schema, store
from . import events, folding
from .transaction import Transaction

logger = logging.getLogger(__name__)
_SERVERS_OWN = {"revision", "earlier", "folded", "resumed", "old_defaults"}
"""The keys of a spec that no file has."""


def names(transaction: Transaction) -> list[str]:
    return sorted(store.names(transaction.connection), key=natural_key)


def create(transaction: Transaction, spec: Spec) -> tuple[bool, dict[str, Any]]:
    """Whether the experiment is new, and what it is. An existing one must match the spec, or have done so once."""
    key = None if transaction.found else store.create(transaction.connection, spec, transaction.new_id())
    if key is not None:
        _add_revision(transaction, key, spec, None)
        logger.info("created the experiment %r", spec.name)
    if not transaction.found:  # Another replica may just have created it.
        transaction.open(None)
    if key is None:
        _check_same(transaction.connection, transaction.experiment, spec)
    return key is not None, transaction.experiment.identity()


def revise(transaction: Transaction, change: revisions.Change, notes: dict[str, Any] | None = None) -> dict[str, Any]:
    """`notes` are recorded with the change, such as why the server has made it by itself."""
    experiment = transaction.experiment
    if change.revert is not None:
        made = {
            each["revision"]: (each["change"] or {}).get("set", {}) for each in list_revisions(transaction)["revisions"]
        }
        settings = revisions.settings_at(experiment.spec, change.revert, made) | change.settings
        change = change.model_copy(update={"settings": settings})
    change = change.model_copy(update={"remove_agents": _agents_meant(experiment, change.remove_agents)})
    leaving, returning = folding.to_fold_and_unfold(transaction, change)
    spec = revisions.revise(experiment.spec, change, len(leaving) + len(returning))
    by_guardrail = "reason" in (notes or {})
    if not by_guardrail:  # An operator's pause lasts, and after an operator's resumption no trip is in a row.
        arms = [*change.pause_arms, *change.resume_arms, *change.retire_arms]
        experiment.reports.notes_unsaved |= experiment.reports.notes.trips.forget(arms)
    if spec is experiment.spec:
        return experiment.identity()
    readmitted = len(experiment.removed.difference(spec.removed)) + len(returning)
    experiment.check_room(experiment.reports.size + readmitted - len(leaving), len(spec.arms))
    if leaving or returning:
        folding.fold(transaction, leaving, returning)
    store.save(transaction.connection, experiment)
    store.save_spec(transaction.connection, experiment.key, spec)
    _add_revision(transaction, experiment.key, spec, encode(change.document() | (notes or {})))
    store.announce_revision(transaction.connection, experiment, spec.revision)
    transaction.open(experiment)
    why = f", as {notes['reason']}" if notes and by_guardrail else ""
    matter = Matter("revision", lambda: f"Revision {spec.revision}: {_in_words(change)}{why}.")
    if not by_guardrail:
        events.add(transaction, matter)
    elif change.resume_arms:  # Its pause has an event of its own.
        events.add_within_limits(transaction, [matter._replace(arm=change.resume_arms[0])])
    logger.info("the experiment %r is at revision %d", spec.name, spec.revision)
    return transaction.experiment.identity()


def _agents_meant(experiment: ExperimentState, names: list[str]) -> list[str]:
    """The name of a site stands for all its agents."""
    sites = {name for name in names if name not in experiment.members}
    members = [m for m in experiment.members.values() if m.named_site in sites] if sites else []
    found = {member.site for member in members}
    return [name for name in names if name not in found] + [member.name for member in members]


def _in_words(change: revisions.Change) -> str:
    """As the options of `fedbandit revise` name it."""
    parts = []
    for key, value in change.document().items():
        if key == "set":
            value = ", ".join(f"{name} = {shown(each)}" for name, each in value.items())
        elif isinstance(value, list):
            value = listed([each["name"] if isinstance(each, dict) else each for each in value])
        parts.append(key.replace("_", " ") + ("" if value is True else f" {value}"))
    return "; ".join(parts)


def list_revisions(transaction: Transaction) -> dict[str, Any]:
    kept = schema.revisions.c
    rows = select(kept.revision, kept.time, kept.change).where(kept.experiment == transaction.experiment.key)
    return {
        "revisions": [
            {"revision": revision, "time": time, "change": change and json.loads(change)}
            for revision, time, change in transaction.connection.execute(rows.order_by(kept.revision))
        ]
    }


def first_digest(transaction: Transaction) -> str | None:
    """That of the spec with which the experiment was created."""
    kept = schema.revisions.c
    first = select(kept.digest).where(kept.experiment == transaction.experiment.key).order_by(kept.revision).limit(1)
    digest: str | None = transaction.connection.scalar(first)
    return digest


def delete(transaction: Transaction) -> None:
    key = transaction.experiment.key
    transaction.connection.execute(schema.experiments.delete().where(schema.experiments.c.key == key))
    store.announce_revocation(transaction.connection)
    transaction.found = None
    logger.info("deleted the experiment %r", transaction.name)


def _check_same(connection: Connection, experiment: ExperimentState, spec: Spec) -> None:
    ours, theirs = spec.explicit_document(experiment.spec), experiment.spec.explicit_document()
    different = revisions.differences(ours, theirs, sorted({*ours, *theirs} - _SERVERS_OWN))
    kept = schema.revisions.c
    earlier = select(kept.revision).where(kept.experiment == experiment.key, kept.digest == spec_digest(spec))
    if different and connection.execute(earlier).first() is None:
        raise Problem(
            "spec-conflict",
            f"the experiment {spec.name!r} exists with another spec: {'; '.join(different[:5])}. "
            "Choose another name, or revise or delete the existing one",
        )


def _add_revision(transaction: Transaction, key: int, spec: Spec, change: bytes | None) -> None:
    row = {"revision": spec.revision, "time": transaction.now, "arms": len(spec.arms), "digest": spec_digest(spec)}
    transaction.connection.execute(schema.revisions.insert(), row | {"experiment": key, "change": change})


def spec_digest(spec: Spec) -> str:
    """Stands for an earlier revision's spec. Defaults are left out, so that a key added in future changes nothing."""
    keys = spec.model_dump(exclude=_SERVERS_OWN, exclude_defaults=True)
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()
