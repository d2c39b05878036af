"""Evaluating a log: `uniform`, `always:ARM` for each arm, and the file's own policy."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fedbandit_agent.config.site_file import SiteFile, blaming
from fedbandit_agent.policies import SIMULATOR_ONLY, make_policy
from fedbandit_protocol.errors import listed

from .estimates import Estimate, estimate
from .intervals import interval
from .logged import Logged, read_logged
from .replay import replay, too_large

EVALUATION_FORMAT = 1


@dataclass(frozen=True)
class Report:
    rows: int
    logged: Estimate
    """What the log itself earned."""
    policies: list[Estimate]
    confidence: float
    message: str
    notes: list[str]

    def document(self) -> dict[str, Any]:
        return {
            "format": EVALUATION_FORMAT,
            "rows": self.rows,
            "logged": self.logged.snips,
            "confidence": self.confidence,
            "policies": [asdict(each) for each in self.policies],
            "message": self.message,
            "warnings": self.notes,
        }


def evaluate_log(file: SiteFile, with_replay: bool = True) -> Report:
    logged = read_logged(file)
    own = estimate("logged", logged, np.ones(len(logged.counts)), logged.rewards, logged.counts, 1.0)
    policies, notes = _fixed_policies(logged), [*logged.notes, *_cautions(logged)]
    if not logged.knows_goal:
        notes.append("the log does not say whether higher or lower is better; give a file with its [reward] goal")
    elif with_replay:
        name = logged.spec.policy_name
        if obstacle := SIMULATOR_ONLY.get(name) or too_large(logged):
            notes.append(f"{name} is not replayed: {obstacle}")
        else:
            with blaming(file.path, file.text):
                policy = make_policy(logged.spec, file.own_policy())
                policy.check(logged.spec)
            played = replay(logged, policy, file.site.min_batch)
            name = file.policy_class.__name__ if file.policy_class else name
            ones = np.ones(len(played.rewards))
            policies.append(estimate(name, logged, played.weights, played.rewards, ones, _heaviest(logged, 1.0)))
            notes.append(
                f"in the replay, {name} chose the logged arm {played.learned:,} times, and learned only from those"
            )
    confidence = logged.spec.verdict_rules.confidence
    sign = logged.spec.reward.sign if logged.knows_goal else None
    return Report(round(logged.total), own, policies, confidence, _message(own, policies, sign), notes)


def _heaviest(logged: Logged, chance: float, rows: Any = slice(None)) -> float | None:
    """The largest weight of a policy that gives these rows' arms at most that chance, if the log can show it."""
    return chance / float(logged.probabilities[rows].min(initial=1.0)) if logged.is_fixed_split else None


def _fixed_policies(logged: Logged) -> list[Estimate]:
    spec = logged.spec
    chance = 1 / spec.in_play.sum()
    weights = np.append(spec.in_play * chance, 0.0)[logged.arm] / logged.probabilities
    # An arm with no rows is a choice of `uniform` that the log says nothing about.
    heaviest = _heaviest(logged, chance) if np.isin(np.flatnonzero(spec.in_play), logged.arm).all() else None
    found = [estimate("uniform", logged, weights, logged.rewards, logged.counts, heaviest)]
    order = np.argsort(logged.arm, kind="stable")
    edges = logged.arm[order].searchsorted(np.arange(len(spec.arms) + 1))
    for arm, (start, stop) in zip(spec.arms, pairwise(edges), strict=True):
        rows = order[start:stop]
        values = 1 / logged.probabilities[rows], logged.rewards[rows], logged.counts[rows]
        found.append(estimate(f"always:{arm}", logged, *values, _heaviest(logged, 1.0, rows)))
    return found


def _cautions(logged: Logged) -> list[str]:
    notes, reward = [], logged.spec.reward
    if logged.bounds is None:
        notes.append("there are no intervals, as the log does not show how far rewards range; set [reward] min and max")
    elif not logged.are_hits and None in (reward.min, reward.max):
        low, high = logged.bounds
        notes.append(
            f"the intervals take rewards to lie from {low:g} to {high:g}, as here; [reward] min and max can say"
        )
    if logged.are_stated:
        # The mean of 1 / probability is at most the number of arms. It is scaled here as a reward of 1/2.
        weights, half = 1 / (logged.probabilities * logged.arm_count), np.full(len(logged.counts), 0.5)
        if interval(weights, half, logged.counts, 0.999)[0] > 0.5 * 1.02:
            notes.append(
                "these probabilities are too small to be those with which the logged arms were chosen, so no figure "
                "here can be trusted; is that the right column, and are all the arms in the table?"
            )
    return notes


def _message(own: Estimate, policies: list[Estimate], sign: float | None) -> str:
    if own.low is None or own.high is None:
        return "Without intervals, the log cannot tell which policy is better."
    above = [each.name for each in policies if each.low is not None and each.low > own.high]
    below = [each.name for each in policies if each.high is not None and each.high < own.low]
    words = ("had a higher mean", "had a lower mean") if sign is None else ("done better", "done worse")
    better, worse = (below, above) if sign == -1 else (above, below)
    if not better and not worse:
        return "The log cannot tell whether any of these would have done better or worse than the logged choices."
    parts = [f"{listed(names, 5)} would have {how}" for names, how in zip((better, worse), words, strict=True) if names]
    rest = " About the others, the log cannot tell." * (len(better) + len(worse) < len(policies))
    return f"Against the logged choices, {', and '.join(parts)}.{rest}"
