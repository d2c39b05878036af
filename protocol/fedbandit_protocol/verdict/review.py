"""The review: what follows from all sites' reports. The server and the simulator both act on this one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import NO_ARM, Array
from ..experiment.spec import Spec
from ..statistics.evidence import Evidence
from .comparisons import Comparer
from .notes import ReviewNotes
from .standing import Standing, better_than_control, larger_is_better, standing

_MARGIN = 0.1
"""A rival's interval must clear 0 by this part of its distance, lest a winner come and go with the next rewards."""
_MOST_RIVALS = 9
"""Spread over more, the floor would be too thin to rule any out."""


class Review(NamedTuple):
    """In a simulation, the first axis of every array is the trials."""

    standing: Standing
    pauses: dict[str, Array]
    """By metric, a mask of the arms that its guardrail pauses now."""
    noted: bool
    """Whether the notes have something new to save."""


def can_act(spec: Spec) -> bool:
    """Whether a review could start the evidence anew, pause an arm, or end a floor."""
    return Evidence.needed(spec) or bool(spec.metrics) or spec.floor_ends


def review(comparer: Comparer, notes: ReviewNotes, sites: Sequence[str], playing: Array) -> Review:
    """Find who leads, look for an overturned winner, and apply the guardrails.

    `sites` names the reports' rows, and `playing` marks the arms that are neither retired nor paused.
    """
    found, changes = standing(comparer), notes.changes
    noted = changes.look(comparer, found, sites)
    if np.any(changes.restarts.number != comparer.restarts.number):
        parts = comparer.spec, comparer.view, comparer.reports, comparer.permitted
        found = standing(Comparer(*parts, changes.restarts, comparer.marks, comparer.present))
    guardrails = comparer.guardrails
    if marks := guardrails.next_marks(found.leader):
        notes.guardrails, noted = marks, True
    pauses = guardrails.pauses(found.leader, playing) if comparer.spec.sync.mode == "live" else {}
    return Review(found, pauses, noted)


def suspected(comparer: Comparer, playing: Array) -> Array:
    """A mask of the arms in play that are past a guardrail where they are served. While there is one, agents give
    the other arms a share of the traffic, so that it can be told whether those do better."""
    return np.asarray(playing & np.any([each.suspected for each in comparer.guardrails.breaches.values()], axis=0))


def contenders(comparer: Comparer, found: Standing) -> Array:
    """A mask of the arms that `floor = "auto"` is for: the leader, and the nearest rivals that it has not beaten.
    The control stays until those have beaten it too. After a tie there are none."""
    spec = comparer.spec
    leader = (np.arange(len(spec.arms)) == found.leader[..., None]) & (found.leader != NO_ARM)[..., None]
    lead, _, most = larger_is_better(spec, found.differences)
    rivals = found.unbeaten | (comparer.eligible & ~leader & (most > _MARGIN * lead))
    if spec.control is not None:
        is_control = np.arange(len(spec.arms)) == spec.control
        open_cases = (found.unbeaten & ~is_control & ~better_than_control(comparer)).any(-1, keepdims=True)
        rivals = rivals | (is_control & open_cases & comparer.eligible & ~leader)
    behind = np.where(rivals, np.nan_to_num(-lead), np.inf)
    nearest = behind.argsort(-1, kind="stable").argsort(-1) < _MOST_RIVALS
    return np.asarray((leader | (rivals & nearest)) & ~found.tied[..., None])
