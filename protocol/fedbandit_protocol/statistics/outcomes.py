"""Outcomes: closed decisions, which are all that a statistic learns from."""

from dataclasses import dataclass

from ..arrays import Array


@dataclass(frozen=True, slots=True)
class Outcomes:
    """Some outcomes of each row, shaped (n, trials, agents), in the order in which they closed.

    A real agent is one row. Where a row has fewer than n outcomes, the rest have the reward NaN and mean nothing.
    """

    arms: Array
    rewards: Array
    """In the user's units and sign."""
    times: Array
    """When each decision was made. It broadcasts to the shape of the others."""
    probabilities: Array
    """The chance that each arm had in that decision, (n, trials, agents, arms); NaN where that is not known. The first
    axis has length 1 if all n were drawn from the same."""
