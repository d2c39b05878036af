"""What the evidence says so far: the leader, each arm's interval, and a winner once there is one."""

from dataclasses import dataclass

import numpy as np

from .spec import Spec
from .tally import Array
from .view import View


@dataclass(frozen=True, slots=True)
class Verdict:
    leader: str | None
    winner: str | None
    lower: Array
    """Each arm's interval around the view's `estimates`, in the user's units; NaN while there is none."""
    upper: Array
    message: str
    """The verdict in plain words."""
    warnings: list[str]


def judge(spec: Spec, view: View) -> Verdict:
    """The verdict on one view that has all fields."""
    scores = view["estimates"] * spec.reward.sign
    scores[spec.known_arms(spec.retired, "retired")] = np.nan
    unknown = np.full(len(spec.arms), np.nan)
    if np.isnan(scores).all():
        return Verdict(None, None, unknown, unknown, "No rewards have been reported yet.", [])
    leader = spec.arms[int(np.nanargmax(scores))]
    return Verdict(leader, None, unknown, unknown, f"{leader!r} leads.", [])
