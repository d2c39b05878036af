"""What a visitor's features predict of the reward, whatever the arm. The evidence takes that off, and so is sooner."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.context.category_evidence import compared_categories
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.context.regression import Regression
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic, Step
from .sums import all_sites_sums

_REWARDS_PER_COLUMN = 10
"""With fewer, it would add more noise than it takes away."""
_GROWTH = 1.1
"""It is fitted again once all sites' rewards have grown so much."""


@dataclass(frozen=True)
class Predictor(SiteStatistic):
    """One regression on all arms' rewards together. It never holds the reward that it predicts."""

    name: ClassVar[str] = "predictor"

    weights: Array
    """Of the columns as they are, (..., columns). The average visitor's prediction is 0."""
    fitted_on: Array
    """So many rewards, (..., 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.context) and Evidence.needed(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(np.zeros((*rows, spec.context_columns)), np.zeros((*rows, 1)))

    def widened(self, arms: int) -> Self:
        return self

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        assert outcomes.columns is not None and outcomes.contexts is not None
        outcomes.adjustments = np.nan_to_num((outcomes.columns * self.weights).sum(-1))
        if compared := compared_categories(spec):
            features = Features.of(spec)
            owners = [features.names.index(feature) for feature, _ in compared]
            places = [features.categories[owner][name] for owner, (_, name) in zip(owners, compared, strict=True)]
            outcomes.categories = outcomes.contexts[..., owners] == places

    def advance(self, step: Step) -> None:
        spec, sums = step.situation.spec, all_sites_sums(step.situation).sum(-2, keepdims=True)
        count = sums[..., 0]
        if not (due := count >= np.maximum(_GROWTH * self.fitted_on, _REWARDS_PER_COLUMN * spec.context_columns)).any():
            return
        model = Regression.fit(spec, sums)
        weights, numbers = model.weights[..., 0, :], model.features.number_columns
        # θ·(x - centre)·scale for a number that is given, and 0 for a missing one; the constant is set last.
        weights[..., numbers] *= model.scaling.scales
        weights[..., numbers.stop : 2 * numbers.stop - 1] += weights[..., numbers] * model.scaling.centres
        weights[..., :1] -= ratio((weights * sums[..., 0, : weights.shape[-1]]).sum(-1, keepdims=True), count)
        np.copyto(self.weights, weights, where=due)
        np.copyto(self.fitted_on, count, where=due)
