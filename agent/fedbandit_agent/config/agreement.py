"""Whether a briefing from the server agrees with the site's own file, and follows from the briefing before it."""

import logging
from typing import Any

from fedbandit_protocol.errors import InputError, listed, shown, suggestion
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import SETTABLE_IN_METRICS, differences
from fedbandit_protocol.experiment.sections import AgentSpec, RewardSpec, SyncSpec, VerdictSpec
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing

from ..errors import OtherExperiment, Superseded, Unreachable
from ..storage.state import State
from .site_file import SiteFile, blaming

log = logging.getLogger("fedbandit")
_SECTIONS = {"sync": SyncSpec.model_fields, "reward": RewardSpec.model_fields, "verdict": VerdictSpec.model_fields}


def check_agreement(file: SiteFile, briefing: Briefing) -> None:
    """Raise if the two differ in a key that the file has. A file from before a revision may lack later arms and have
    earlier settings, and its agents are not compared."""
    spec, keys = briefing.spec, file.keys
    theirs: dict[str, Any] = spec.model_dump(exclude={"agents"}) | {"verdict": spec.verdict_rules.model_dump()}
    theirs |= {section: spec.explicit_document()[section] for section in ("policy", "reward")}
    with blaming(file.path, file.text):
        ours = {key: keys[key] for key in ("horizon", "seed", "objective", "policy", *_SECTIONS) if key in keys}
        for section in ("policy", *_SECTIONS):
            if isinstance(table := ours.get(section), dict):
                known = _SECTIONS.get(section, table)
                if unknown := [key for key in table if key not in known]:
                    key = unknown[0]
                    raise InputError(f"{section}: unknown key {shown(key)}{suggestion(key, known)}", (section, key))
                theirs[section] = {
                    key: _held(spec, section, key, table[key], theirs[section].get(key)) for key in table
                }
        if keys.get("objective") in spec.earlier.get("objective", ()):
            theirs["objective"] = keys["objective"]
        _compare_visitors(keys, spec, ours, theirs)
        if "arms" in keys:
            ours["arms"] = parse(Spec, {"name": spec.name, "arms": keys["arms"]}).arms
            own_arms = set(ours["arms"])
            if spec.revision > 1 and ours["arms"] == [arm for arm in spec.arms if arm in own_arms]:
                theirs["arms"] = ours["arms"]
        if spec.revision == 1 and spec.agents and isinstance(keys.get("agents"), list):
            own = spec.agents[0]
            for i, table in enumerate(keys["agents"]):
                if isinstance(table, dict) and str(table.get("name")) == own.name:
                    stated = parse(AgentSpec, table, "agents", i).model_dump(exclude_unset=True)
                    ours["agents"], theirs["agents"] = stated, own.model_dump(include=set(stated))
        if found := differences(ours, theirs, ours):
            raise InputError(f"it does not match the server's experiment: {'; '.join(found[:3])}")


def _compare_visitors(keys: dict[str, Any], spec: Spec, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    """Add these keys to both sides, with what is left out filled in. `[privacy]` need only be no weaker."""
    stated = {key: keys[key] for key in ("sticky", "context", "metrics") if key in keys}
    filled = parse(Spec, {"name": spec.name, "arms": 1} | stated).model_dump()
    ours.update({key: filled.get(key) for key in stated})
    for name, metric in (ours.get("metrics") or {}).items():
        current = theirs.get("metrics", {}).get(name)
        for key in SETTABLE_IN_METRICS if current else ():
            current[key] = _held(spec, "metrics", f"{name}.{key}", metric[key], current[key])
    if isinstance(reward := ours.get("reward"), dict) and reward.get("combine") == "first":
        theirs["reward"]["combine"] = spec.reward.combine or "first"


def _held(spec: Spec, section: str, key: str, stated: object, current: object) -> object:
    """The file's value if some revision has had it, and else the current one."""
    return stated if stated in spec.earlier.get(f"{section}.{key}", ()) else current


def check_succession(known: Briefing, new: Briefing, state: State | None) -> None:
    """Raise unless what the agent has learned under one briefing still holds under the next.

    Statistics know an arm only by its place, so the arms may only have been added to.
    """
    name, ours, theirs = known.spec.name, known.spec.arms, new.spec.arms
    cure = f"move {state.path} away" if state else "restart it"
    if new.id != known.id:
        raise OtherExperiment(
            f"the server's experiment {name!r} is not the one that this agent has learned in, but another of that "
            f"name; {'restart it' if state and state.is_default else cure} to join the new one",
            new.id,
        )
    if known.spec.privacy and _privacy_terms(new) != _privacy_terms(known):
        raise Superseded(f"the server has changed the privacy of {name!r}, which no revision may do; this agent stops")
    if theirs[: len(ours)] != ours:
        first = next(i for i, arm in enumerate(ours) if theirs[i : i + 1] != [arm])
        raise Unreachable(
            f"the specs of {name!r} differ, as after a backup is restored: where this agent has the arms "
            f"{listed(ours[first:])}, the server has {listed(theirs[first:]) or 'none'}. It reports nothing until the "
            f"revisions have been made again in their order; or {cure} to go on from the server's copy of its tally"
        )
    if new.spec.revision <= known.spec.revision and new.spec != known.spec:
        log.warning("the server has lost a revision of %r, as after a backup is restored; following its spec", name)


def _privacy_terms(briefing: Briefing) -> tuple[object, ...]:
    spec = briefing.spec
    return spec.privacy, spec.sync.mode, spec.reward.model_dump(exclude={"window", "half_life"})
