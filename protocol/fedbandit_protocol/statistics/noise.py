"""The noise of one reward or metric's value, from counts, means and squares. Use this estimator unless one of those in
"Estimators of noise" in docs/architecture.md fits better."""

import numpy as np

from ..arrays import Array, over_arms, ratio
from ..experiment.sections import Measure, RewardSpec

_FEW = 8.0
"""With fewer degrees of freedom than this, a variance is not trusted on its own."""


def noise_variances(
    measure: Measure, playing: Array, counts: Array, means: Array, squares: Array, freedom: Array
) -> Array:
    """σ² of each arm: the larger of its own variance within sites and that of all arms in play. Always positive.

    `squares` sums the rewards' squared deviations from their own site's mean, with `freedom` degrees of freedom. An
    arm's own variance alone would not do: a few rewards that happen to agree would end its exploration for good.

        common = (Σ squares + k·guess) / (Σ freedom + k)        σ² = max((squares + common) / (freedom + 1), common)

    For binary rewards k is 2 and the guess 1/4. For real ones k falls from 2 to 0 as the degrees of freedom grow.
    """
    counts, sigma = counts * playing, measure.sigma if isinstance(measure, RewardSpec) else None
    all_squares, all_freedom = over_arms(squares * playing), over_arms(freedom * playing)
    if measure.kind == "binary":
        common = (all_squares + 0.5) / (all_freedom + 2)
    else:
        # Until rewards repeat, the differences between arms are the only clue to their scale.
        total = over_arms(counts)
        level = ratio(over_arms(counts * means), total)
        guess = sigma**2 if sigma else ratio(over_arms(counts * (means - level) ** 2), total - 1)
        prior_weight = np.maximum(1 - all_freedom / _FEW, 0.0) * 2
        common = (all_squares + prior_weight * guess) / (all_freedom + prior_weight)
        common = np.maximum(common, (1e-12 * level) ** 2 + 1e-60)  # differences below this are rounding
    variances: Array = np.maximum((squares + common) / (freedom + 1), common)
    return variances
