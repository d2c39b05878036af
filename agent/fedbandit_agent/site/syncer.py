"""Whether what an agent has learned under one briefing still holds under the next."""

import logging
from pathlib import Path

from fedbandit_protocol.errors import listed
from fedbandit_protocol.messages.briefing import Briefing

from ..errors import Superseded, Unreachable

log = logging.getLogger("fedbandit")


def check_succession(known: Briefing, new: Briefing, state: Path | None) -> None:
    """Raise if it does not. Statistics know an arm only by its place, so the arms may only have been added to."""
    name, ours, theirs = known.spec.name, known.spec.arms, new.spec.arms
    cure = f"move {state} away" if state else "restart it"
    if new.id != known.id:
        raise Superseded(
            f"the server's experiment {name!r} is not the one that this agent has learned in, but another of that "
            f"name; "
            f"{cure} to join the new one"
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
    return spec.privacy, spec.sync.mode, spec.reward.model_dump(exclude={"window"})
