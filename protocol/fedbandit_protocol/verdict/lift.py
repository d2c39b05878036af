"""Comparisons as they are shown: each arm's difference from a baseline, also as a part of that baseline."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import NO_ARM, Array, numbers, of_arm, ratio
from ..experiment.spec import Spec
from .comparisons import Comparer, Difference
from .estimates import shown_against


class Lift(NamedTuple):
    against: Array
    difference: Difference
    relative: Difference

    @classmethod
    def of(cls, comparer: Comparer, against: Array, estimates: Difference) -> "Lift":
        """The relative bounds hold d/|b| for every d and b in the intervals of the difference and of the baseline.
        Of what cannot be negative, an arm loses at most all."""
        difference = shown_against(comparer, against)
        size, least, most = baseline_size(estimates, against)
        lows, highs = ([ratio(bound, each, np.nan) for each in (least, most)] for bound in difference[1:])
        relative = ratio(difference.value, size, np.nan), np.minimum(*lows), np.maximum(*highs)
        lowest = -1.0 if comparer.spec.reward.bounds[0] >= 0 else -np.inf
        return cls(against, difference, Difference(*(np.maximum(each, lowest) for each in relative)))

    def of_trial(self, trial: int) -> "Lift":
        return Lift(self.against[trial], *(Difference(*(each[trial] for each in found)) for found in self[1:]))

    def documents(self, spec: Spec, arms: Iterable[int]) -> list[dict[str, Any]]:
        """Of one experiment, for those of the arms that are not the baseline."""
        against, (value, low, high), relative = int(self.against), *([*map(numbers, each)] for each in self[1:])
        return [
            {
                "arm": spec.arms[arm],
                "against": spec.arms[against],
                "difference": value[arm],
                "low": low[arm],
                "high": high[arm],
                "relative": None
                if relative[1][arm] is None
                else {name: each[arm] for name, each in zip(Difference._fields, relative, strict=True)},
            }
            for arm in arms
            if arm != against
        ]


def comparison_documents(comparer: Comparer, leader: Array, estimates: Difference) -> list[dict[str, Any]]:
    """Of one experiment: each other arm in play against the control, or else against the leader."""
    spec = comparer.spec
    if (against := leader if spec.control is None else np.array(spec.control)) == NO_ARM:
        return []
    return Lift.of(comparer, against, estimates).documents(spec, np.flatnonzero(spec.in_play).tolist())


def baseline_size(estimates: Difference, against: Array) -> Difference:
    """|b|, with its least and its most. The least is 0 where b's interval reaches 0, or there is none."""
    value, low, high = (of_arm(each, against) for each in estimates)
    return Difference(np.abs(value), np.nan_to_num(np.maximum(low, -high)).clip(0.0), np.maximum(-low, high))


def in_words(spec: Spec, comparison: dict[str, Any]) -> str:
    """Such as "20% higher (5.1% to 37%)". Signs are as the values', so under `goal = "min"` it says which is better."""
    relative = comparison["relative"]
    value, low, high = relative.values() if relative else (comparison[key] for key in ("difference", "low", "high"))
    form: Callable[[float], str] = (lambda x: f"{100 * x:+,.1f}%") if relative else spec.reward.difference_text
    better = ", which is better" if spec.reward.goal == "min" and value < 0 else ""
    return f"{form(abs(value))[1:]} {'higher' if value > 0 else 'lower'}{better} ({form(low)} to {form(high)})"
