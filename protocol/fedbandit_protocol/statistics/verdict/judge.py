"""What the evidence says so far: the leader, each arm's interval, a winner once there is one, and what to do."""

import math
from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...errors import listed
from ...experiment.spec import DEFAULT_POLICY, Spec
from ...messages.view import View
from .intervals import LEAST_REWARDS, in_play, intervals, rivals, scores

_NEAR = 0.2
"""Arms nearly tie when they cannot differ by more than this part of the noise, or of a binary reward's rate."""
_THIN = 20
"""An estimate is held back by some sites when it has this many times more rewards than its effective count."""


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
    """The verdict on one view that has all fields. For many views at once, see `intervals.winners`."""
    lower, upper = intervals(spec, view)
    ranking = scores(spec, view)
    ending = "" if spec.finished is None else f"The experiment is finished, and serves {spec.finished!r}. "
    if ranking.max() == -np.inf:
        subject = "No arm in play has a reward yet." if view["counts"].any() else "No rewards have been reported yet."
        return Verdict(None, None, lower, upper, ending + subject, [])
    first = int(ranking.argmax())
    leader, winner, left = spec.arms[first], None, rivals(spec, np.array(first), lower, upper)
    if in_play(spec).sum() == 1:
        message = f"{leader!r} is the only arm in play, so there is nothing to compare it with."
    elif not left.any():
        winner, message = leader, f"{leader!r} wins: its interval is clear of every other arm's."
    elif spec.finished is not None:
        message = f"{leader!r} leads, but the evidence names no winner."
    else:
        message = f"{leader!r} leads, but there is no winner yet. " + _obstacle(spec, view, first, left, lower, upper)
    if spec.objective == "personal" and spec.finished is None:
        message += " This compares averages over the sites; each site is served its own best arm."
    return Verdict(leader, winner, lower, upper, ending + message, _warnings(spec, view, first))


def _obstacle(spec: Spec, view: View, first: int, left: Array, lower: Array, upper: Array) -> str:
    """Why the arms in `left` are not beaten, and what would change that."""
    counts, estimates = view["counts"], view["estimates"]
    if (untried := left & (counts == 0)).any():
        return f"No reward has been reported for {_names(spec, untried)}. If none will come, retire the arm."
    scale = min(estimates[first], 1 - estimates[first]) if spec.reward.kind == "binary" else view["noise"][first]
    apart = np.maximum(upper[first] - lower, upper - lower[first])
    if (tied := left & (apart <= _NEAR * scale)).any():
        return (
            f"It nearly ties with {_names(spec, tied)}: they differ by at most {apart[tied].max():.2g}, so a winner "
            "may never come. If that is too little to matter, finish the experiment on one of them."
        )
    if (young := left & np.isnan(lower)).any():
        reason = f"An interval takes {LEAST_REWARDS} rewards, and there are fewer for {_names(spec, young)}."
    else:
        reason = f"It cannot yet be told apart from {_names(spec, left)}."
        contenders = left | (np.arange(len(left)) == first)
        if (thin := contenders & (counts > _THIN * view["effective_counts"])).any():
            reason += f" Some sites have few or no rewards for {_names(spec, thin)}, which keeps the interval wide."
    return f"{reason} {_advice(spec)}"


def _advice(spec: Spec) -> str:
    floor = spec.policy.get("floor")
    if isinstance(floor, int | float) and floor > 0:
        return "More rewards will narrow the intervals; a higher [policy] floor would bring them sooner."
    fair = 0.2 / in_play(spec).sum()
    setting = f"floor = {round(fair, -math.floor(math.log10(fair))):g}"
    if spec.policy_name == DEFAULT_POLICY:
        return (
            "Without a floor, arms that trail are chosen too rarely to expect a winner. "
            f"If you need one, set [policy] {setting}."
        )
    return (
        "A policy that seldom chooses the arms that trail may never give a winner. "
        f"If you need one, use the policy {DEFAULT_POLICY} with {setting}."
    )


def _warnings(spec: Spec, view: View, first: int) -> list[str]:
    if spec.objective != "pooled":
        return []
    # An uneven mix of sites can move a pooled mean by about twice the spread between them.
    spreads, estimates = view["spreads"], view["estimates"]
    reach = 2 * (spreads + spreads[first])
    doubtful = in_play(spec) & (np.abs(estimates - estimates[first]) < reach)
    doubtful[first] = False
    if not doubtful.any():
        return []
    return [
        f"Sites disagree about the same arm (by about {max(spreads[doubtful].max(), spreads[first]):.2g}) enough to "
        f'change the order of {spec.arms[first]!r} and {_names(spec, doubtful)}. The objective "pooled" assumes '
        'that they agree, and may favour an arm only for where it was chosen. Use objective = "traffic" or "sites".'
    ]


def _names(spec: Spec, among: Array) -> str:
    return listed([spec.arms[i] for i in np.flatnonzero(among)])
