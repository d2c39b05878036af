"""FedUCB-UE, from "Federated Multi-Armed Bandit via Uncoordinated Exploration" (Yan, Xiao, Chen and Tajer)."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.policies import RadiusSettings
from fedbandit_protocol.experiment.spec import Spec

from ..situation import Situation
from .base import Policy, best, first_of


class _ViewTerms(NamedTuple):
    """The parts of the rule that change only with the view."""

    top: Array
    """m, and a shade over 0 for an arm that no agent has tried, so that it lags."""
    depth: Array
    narrowing: Array
    """1/sqrt(depth)"""
    full: bool
    """Whether every x0 exists."""
    may_lag: bool
    """False if no arm lagged when the report was sent, and so none can before the next view."""


def _view_terms(s: Situation) -> _ViewTerms:
    top, between = np.maximum(s.view["max_counts"], 1e-9), s.spec.sync.every
    depth = np.maximum(top - 2, 1)
    may_lag = between is None or bool((s.sent.counts < top / between).any())
    return _ViewTerms(top, depth, 1 / np.sqrt(depth), bool(s.sent.counts.all()), may_lag)


class FedUcbUe(RadiusSettings, Policy):
    """Algorithm 1. Sites differ, each observes every arm, and the aim is the best mean of the sites' means.

    With n and x the agent's count and mean, x0 the mean that it last sent, and G and m the view's `means` and
    `max_counts`: if any arm has n·E < m, pull one of those (equation 2). Otherwise maximise (equations 3 and 4)

        G + (x - x0)/N + scale·σ·sqrt(8 ln t / (N·max(m - 2, 1)))

    Correction: equation 4 divides by m - 2, which starts below zero; the `max` is what its `min` means.

    Beyond the paper: pending pulls add to n and m. Under `[sync] growth`, E is the current distance between syncs.
    A live agent has no round 0, so it first tries each arm, and uses x for an arm that the view lacks. An arm that the
    agent does not observe is never forced.
    """

    name: ClassVar[str] = "feducb-ue"
    view_fields: ClassVar[tuple[str, ...]] = ("means", "max_counts")
    opening: ClassVar[bool] = True

    def probabilities(self, s: Situation) -> Array:
        agents, counts, (top, depth, narrowing, full, may_lag) = s.agents, s.tally.counts, s.per_view(_view_terms)
        index = s.tally.means - s.sent.means
        index *= 1 / agents
        index += s.view["means"]
        if not full:
            index = self._without_a_full_sync(s, index)
            depth = np.where(s.view["max_counts"] > 0, depth, np.maximum(counts - 2, 1))
        if not full or s.pending.any():
            counts, narrowing = counts + s.pending, 1 / np.sqrt(depth + s.pending)
        index += self.scale * s.spec.reward.scale * math.sqrt(8 * math.log(s.t) / agents) * narrowing
        highest = best(index, s.allowed)
        if not may_lag:
            return highest
        between = s.spec.sync.every or max(1, math.ceil(((s.spec.sync.growth or 1) - 1) * s.t))
        lagging = counts < top / between
        return first_of(lagging & s.observes & s.allowed, highest) if lagging.any() else highest

    @staticmethod
    def _without_a_full_sync(s: Situation, estimate: Array) -> Array:
        """The estimates where some x0 does not exist; an arm of which nothing is known is as good as the best."""
        shared, own = s.view["means"], np.where(s.tally.counts > 0, s.tally.means, np.nan)
        joined = np.where(np.isnan(own), shared, shared + (own - shared) / s.agents)
        estimate = np.where(np.isnan(shared), own, np.where(s.sent.counts > 0, estimate, joined))
        highest = np.nan_to_num(np.fmax.reduce(estimate, axis=-1, keepdims=True))
        return np.where(np.isnan(estimate), highest, estimate)

    def check(self, spec: Spec) -> list[str]:
        warnings = []
        if spec.sync.every is not None and spec.sync.every < len(spec.arms):
            warnings.append(
                f"feducb-ue's regret bound needs [sync] every ({spec.sync.every}) to be at least the number of arms "
                f"({len(spec.arms)})"
            )
        if any(
            a.observes is not None and not set(a.allowed or spec.arms) <= set(a.observes) for a in spec.agents or []
        ):
            warnings.append(
                "feducb-ue's paper has every agent observe every arm; aae-lcb and thompson do not need that"
            )
        return warnings
