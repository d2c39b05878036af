"""Who leads, and whether that is a win or a tie, in one experiment or in many trials at once."""

from dataclasses import dataclass

import numpy as np

from ..arrays import NO_ARM, Array, of_arm, over_arms, ratio
from ..experiment.sections import percent
from ..experiment.spec import DEFAULT_POLICY, Spec
from ..messages.view import LEADING, View
from ..statistics.evidence import MOSTLY
from ..statistics.intervals import LEAST_REWARDS
from .comparisons import Comparer, Difference
from .delivery import Doubts, doubts
from .estimates import estimates
from .lift import baseline_size

_CHALLENGES = 4
"""Comparisons cover different periods and so need not be transitive: the search for a leader must end somewhere."""
_AS_PRECISE = 1.5


@dataclass(frozen=True, slots=True)
class Standing:
    leader: Array
    """Its position, or `NO_ARM` while no arm in play has a reward."""
    differences: Difference
    """Every arm against the leader."""
    unbeaten: Array
    """A mask of the other arms in play that are not surely worse."""
    won: Array
    close: Array
    """A mask of the other arms in play that are surely within `min_effect` of the leader."""
    tied: Array
    comparable: Array
    """False where the context has kept the arms' visitors so far apart that the leader is only a guess."""
    unmeasured: dict[str, Array]
    """By guardrail, whether it has had no value for the leader."""
    doubts: Doubts


def standing(comparer: Comparer) -> Standing:
    """The arm with the best estimate leads, until a comparison favours another: surely, or with a well known arm
    by more than its own noise explains."""
    spec, view = comparer.spec, comparer.view
    playing = np.where(
        (comparer.eligible & (view["counts"] > 0)).any(-1, keepdims=True), comparer.eligible, spec.in_play
    )
    known = well_known(spec, view["counts"], view["estimates"], playing)
    widely = known & comparer.tried_widely
    leader = best_among(spec, view["estimates"], np.where(widely.any(-1, keepdims=True), widely, known))
    # Lifetime means still favour a winner that has been overturned.
    successor = np.asarray(comparer.restarts.successor)
    leader = np.where((successor != NO_ARM) & of_arm(playing, successor)[..., 0], successor, leader)
    for challenge in range(_CHALLENGES + 1):
        differences, others = comparer.against(leader), playing & (np.arange(len(spec.arms)) != leader[..., None])
        lead, least, most = larger_is_better(spec, differences)
        better = others & ((least > 0) | (known & (lead > _margin(comparer, leader, most - least))))
        if challenge == _CHALLENGES or not better.any():
            break
        leader = np.where(better.any(-1), best_among(spec, differences.value, better), leader)
    unbeaten = others & ~(most < 0)
    # Under `personal` no one arm is the answer.
    decides = (others | (spec.in_play & ~playing)).any(-1) & (leader != NO_ARM) & (spec.objective != "personal")
    decides &= of_arm(comparer.tried_widely & comparer.eligible, leader)[..., 0]
    won, small = decides & ~unbeaten.any(-1), _least_effect(comparer, leader)
    close = others & (least > -small) & (most < small)
    tied = decides & ~won & close.any(-1) & ((most < small) | ~others).all(-1)
    # What a rival would have to gain for the verdict to fall. A lead's interval may have only just left 0.
    margins = np.fmax(np.where(tied[..., None], small - most, np.fmax(-most, -lead / 3)), 0.0)
    in_doubt = doubts(comparer, leader, margins, others & (view["counts"] > 0))
    unmeasured = {name: of_arm(each.counts, leader)[..., 0] == 0 for name, each in comparer.guardrails.tallies.items()}
    held = in_doubt.any() | np.any([*unmeasured.values()], axis=0)
    comparable = won | tied | _comparable(comparer, playing)
    return Standing(leader, differences, unbeaten, won & ~held, close, tied & ~held, comparable, unmeasured, in_doubt)


def _least_effect(comparer: Comparer, leader: Array) -> Array | float:
    """`min_effect` in the reward's units. A relative one is a part of the least that the baseline can be."""
    spec = comparer.spec
    if not isinstance(effect := spec.verdict_rules.min_effect, str):
        return effect or 0.0
    against = leader if spec.control is None else np.array(spec.control)
    return np.asarray((percent(effect) or 0.0) * baseline_size(estimates(comparer, leader), against).low)


def better_than_control(comparer: Comparer) -> Array:
    """A mask of the eligible arms whose intervals against the control are wholly on the better side."""
    if (control := comparer.spec.control) is None:
        return np.zeros(comparer.eligible.shape, bool)
    return np.asarray(
        comparer.eligible & (larger_is_better(comparer.spec, comparer.against(np.array(control))).low > 0)
    )


def beat_control(comparer: Comparer) -> list[int]:
    """Of one experiment: those arms, but for any whose lead over the control lost rewards could overturn."""
    spec, arms = comparer.spec, np.flatnonzero(better_than_control(comparer) & comparer.tried_widely).tolist()
    if not arms:
        return []
    lead, least, _ = larger_is_better(spec, comparer.against(np.array(spec.control)))
    control, margins = np.arange(len(spec.arms)) == spec.control, np.fmax(least, lead / 3)
    return [arm for arm in arms if not doubts(comparer, np.array(arm), margins[arm] * control, control).any()]


def _comparable(comparer: Comparer, playing: Array) -> Array:
    spec, covered = comparer.spec, (comparer.uncovered * playing <= 1 - MOSTLY).all(-1)
    drifts_apart = bool(spec.context) and spec.policy_name == DEFAULT_POLICY and not spec.floor
    return np.asarray((covered & (not drifts_apart)) | (playing.sum(-1) == 1))


def _margin(comparer: Comparer, leader: Array, widths: Array) -> Array:
    """How far ahead a comparison must put an arm to overrule the estimates: not at all if it is about as precise as
    they are. Without a floor it may be far noisier, and must then be ahead by a quarter of its interval. After a
    restart it is all there is to go by, and an eighth will do."""
    if comparer.spec.context:  # The estimates are then of different visitors.
        return np.zeros(widths.shape)
    own = comparer.intervals[1] - comparer.intervals[0]
    outdated = np.asarray(comparer.restarts.number)[..., None] > 0
    precise = ~outdated & (widths <= _AS_PRECISE * np.hypot(own, of_arm(own, leader)))
    return np.where(precise, 0.0, widths / np.where(outdated, 8, 4))


def well_known(spec: Spec, counts: Array, means: Array, among: Array) -> Array:
    """A mask of the arms whose means are more than a few lucky rewards: each has a tenth as many as the best known arm,
    or else 100 and, if they are binary, enough to expect ten of the rarer value."""
    counts, enough = counts * among, np.array(LEAST_REWARDS)
    if spec.reward.kind == "binary":
        rate = ratio(over_arms(counts * np.nan_to_num(means)), over_arms(counts))
        enough = np.maximum(enough, 10 / np.maximum(np.minimum(rate, 1 - rate), 1e-12))
    known: Array = (counts > 0) & (counts >= np.minimum(counts.max(-1, keepdims=True) / 10, enough))
    return known


def best_among(spec: Spec, values: Array, among: Array) -> Array:
    """The position of the marked arm with the best value; `NO_ARM` if none is marked."""
    return np.where(among.any(-1), np.where(among, values * spec.reward.sign, -np.inf).argmax(-1), NO_ARM)


def naming_leader(view: View, leader: Array) -> View:
    """The view as it tells agents whose pairs to report."""
    return view.marking(LEADING, np.arange(view[LEADING].shape[-1]) == leader[..., None])


def larger_is_better(spec: Spec, found: Difference) -> Difference:
    return found if spec.reward.goal == "max" else Difference(-found.value, -found.high, -found.low)
