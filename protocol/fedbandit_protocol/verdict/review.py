"""The review: what follows from all sites' reports. The server and the simulator both act on this one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..experiment.spec import Spec
from ..statistics.evidence import Evidence
from .changes import ChangeDetector
from .comparisons import Comparer
from .standing import Standing, standing


class Review(NamedTuple):
    """In a simulation, the first axis of every array is the trials."""

    standing: Standing
    pauses: dict[str, Array]
    """By metric, a mask of the arms that its guardrail pauses now."""
    noted: bool
    """Whether the change detector has something new to save."""


def can_act(spec: Spec) -> bool:
    """Whether a review could start the evidence anew, or pause an arm."""
    return Evidence.needed(spec) or bool(spec.metrics)


def review(comparer: Comparer, changes: ChangeDetector, sites: Sequence[str], playing: Array) -> Review:
    """Find who leads, let `changes` look for an overturned winner, and apply the guardrails.

    `sites` names the reports' rows, and `playing` marks the arms that are neither retired nor paused.
    """
    found = standing(comparer)
    noted = changes.look(comparer, found, sites)
    if np.any(changes.restarts.number != comparer.restarts.number):
        found = standing(Comparer(comparer.spec, comparer.view, comparer.reports, comparer.permitted, changes.restarts))
    return Review(found, _arms_to_pause(comparer, playing) if comparer.spec.sync.mode == "live" else {}, noted)


def _arms_to_pause(comparer: Comparer, playing: Array) -> dict[str, Array]:
    """Those in play that are past a limit. The arm with a metric's best figure stays, and so does the one that a
    finished experiment serves, which is the operator's choice."""
    found, pausable = {}, np.array([arm != comparer.spec.finished for arm in comparer.spec.arms])
    for name, figures in comparer.metrics.items():
        scores = np.where(playing & (figures.counts > 0), figures.means * figures.metric.sign, -np.inf)
        found[name] = playing & pausable & figures.breached & (scores < scores.max(-1, keepdims=True))
        playing = playing & ~found[name]
    return found
