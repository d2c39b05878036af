"""The job for a file that the server is started with: create its experiment, or follow what has been edited in it."""

from typing import Any

from fedbandit_protocol.errors import InputError, Problem
from fedbandit_protocol.experiment import revisions
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

from . import experiments
from .transaction import Transaction

_SECTIONS = ("policy", "verdict", "sync", "reward", "values")
_OPERATORS = ("retired", "paused", "removed", "finished", "revision", "earlier", "folded", "resumed", "old_defaults")


def apply(transaction: Transaction, spec: Spec) -> list[str]:
    """Gives what in the file is not in force, and why. It never undoes what an operator has done."""
    try:
        is_new, _ = experiments.create(transaction, spec)
        has_been_in_force = True
    except Problem as conflict:
        if conflict.kind != "spec-conflict":
            raise
        is_new = has_been_in_force = False
    if is_new:
        return []
    made = [entry["change"] or {} for entry in experiments.list_revisions(transaction)["revisions"]]
    digest, by_operator = (
        experiments.spec_digest(spec),
        [change for change in made if not {"file", "reason"} & {*change}],
    )
    # The file that was last applied comes again with each restart. An earlier one is a roll-back.
    applied = [experiments.first_digest(transaction), *(change["file"] for change in made if "file" in change)]
    if digest != applied[-1]:
        try:
            change = _change(transaction.experiment.spec, spec, by_operator)
            experiments.revise(transaction, change, {"file": digest})
        except (InputError, Problem) as refusal:
            return [str(refusal)]
    return [] if has_been_in_force else _not_in_force(transaction.experiment.spec, spec)


def _set_by(changes: list[dict[str, Any]]) -> set[str]:
    keys = {key for change in changes for key in change.get("set", ())}
    return keys | ({"sync.every", "sync.growth"} if keys & {"sync.every", "sync.growth"} else set())


def _change(current: Spec, file: Spec, by_operator: list[dict[str, Any]]) -> revisions.Change:
    kept = _set_by(by_operator)
    returned = {arm for change in by_operator for arm in change.get("add_arms", ())}
    resumed = {arm for change in by_operator for arm in change.get("resume_arms", ())}
    admitted = {agent["name"] for change in by_operator for agent in change.get("admit_agents", ())}
    steered = any("finish" in change or "reopen" in change for change in by_operator)
    old, new = current.document(), file.document()
    keys = [f"{section}.{name}" for section in _SECTIONS for name in old.get(section, {}) | new.get(section, {})]
    metrics = [name for name in current.metrics if name in file.metrics]
    keys += ["objective", *(f"metrics.{name}.{key}" for name in metrics for key in revisions.SETTABLE_IN_METRICS)]
    edited = [key for key in keys if revisions.setting(file, key) != revisions.setting(current, key)]
    listed = {agent.name: agent for agent in current.agents or []}
    agents = [a for a in file.agents or [] if a != listed.get(a.name) and a.name not in {*current.removed, *admitted}]
    change = {
        "add_arms": [arm for arm in file.arms if arm not in current.arm_index],
        "retire_arms": [arm for arm in file.retired if arm not in returned],
        "pause_arms": [arm for arm in file.paused if arm not in resumed],
        "admit_agents": [agent.model_dump() for agent in agents] if current.agents else [],
        "set": {key: revisions.setting(file, key) for key in edited if revisions.can_be_set(key) and key not in kept},
    }
    return parse(revisions.Change, change | ({"finish": file.finished} if file.finished and not steered else {}))


def _not_in_force(current: Spec, file: Spec) -> list[str]:
    ours, theirs = file.explicit_document(current), current.explicit_document()
    dropped = [arm for arm in current.arms if arm not in file.arm_index and arm not in current.retired]
    keys = sorted((ours.keys() | theirs.keys()) - {*_OPERATORS, "arms"})
    found = revisions.differences(ours, theirs, keys)
    return found + [
        f"the arm {arm!r} is not in the file; `fedbandit revise --retire-arm` retires it" for arm in dropped[:3]
    ]
