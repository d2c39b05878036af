"""Each arm's ridge regression of the reward on the context, from the sums of `linear`.

Numbers are first put in units of their own spread, so the model has no unit. Each feature then has its own ridge λ,
which is fitted to how much that feature has been seen to matter (MacKay's evidence rule). A feature that is only noise
is thus all but switched off, and costs little.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, ratio
from ..experiment.spec import Spec
from .features import Features, Scaling
from .linear import as_matrices, number_means, shifted

_REFITS = 2
_LEAST_EFFECT = 1.0
"""A feature's effects are expected to be at least so many standard errors of an average arm's mean."""
_ROUNDING = 1e-6
"""Sums travel in single precision, so a ridge is at least this part of its column's sum of squares."""


@dataclass(frozen=True, slots=True)
class Regression:
    """The first axes are rows."""

    features: Features
    scaling: Scaling
    """By each number's mean and standard deviation. One that has not varied is 0 for everyone."""
    products: Array
    """Σ x·xᵀ of the scaled columns x, (..., arms, columns, columns)."""
    mean: Array
    """Of all rewards, (..., 1)."""
    weights: Array
    """θ, (..., arms, columns). An arm's value for a visitor is mean + x·θ."""
    covariances: Array
    """Of θ, (..., arms, columns, columns)."""
    noise: Array
    """σ², (..., 1)."""

    @classmethod
    def fit(
        cls, spec: Spec, sums: Array, prior: tuple[Array, Array] | None = None, rounding: Array | float = 1.0
    ) -> "Regression":
        """θ = A⁻¹·Σ x(r - mean), with A = Σ x·xᵀ + diag λ and the covariance σ²·A⁻¹.

        `sums` are about zero. `prior` gives each arm a weight and a mean, which count as rewards of the average
        visitor. `rounding` is how many times their usual rounding error the sums may have.
        """
        features = Features.of(spec)
        matrices, centres, spreads = _scaled(features, sums)
        products, counts = matrices[..., :-1, :-1], matrices[..., 0, 0]
        total = counts.sum(-1, keepdims=True)
        mean = ratio(matrices[..., 0, -1].sum(-1, keepdims=True), total)
        targets = matrices[..., :-1, -1] - mean[..., None] * products[..., 0]
        squares = np.maximum(matrices[..., -1, -1] - 2 * mean * matrices[..., 0, -1] + mean**2 * counts, 0.0)
        known = products.copy()
        if prior is not None:
            average = ratio(products[..., 0].sum(-2), total)[..., None, :]
            average[..., 0] = 1.0
            known += prior[0][:, None, None] * average[..., None] * average[..., None, :]
            targets = targets + (prior[0] * (prior[1] - mean))[..., None] * average
            squares = squares + prior[0] * (prior[1] - mean) ** 2
        fitted = _with_fitted_ridges(spec, features, known, targets, squares.sum(-1), mean[..., 0], rounding)
        return cls(features, Scaling(centres, 1 / spreads), products, mean, *fitted)

    def predict(self, columns: Array) -> tuple[Array, Array]:
        """Each arm's value less `mean`, and its variance, (..., arms), for each row's scaled columns."""
        column, (*rows, arms, size) = columns[..., :, None], self.weights.shape
        products = (self.covariances.reshape(*rows, -1, size) @ column).reshape(*rows, arms, size)
        return (self.weights @ column)[..., 0], (products @ column)[..., 0]

    def residuals(self, sums: Array) -> Array:
        """Σ (r - the arm's value for the visitor), from the sums of the columns and of r: (..., arms, columns + 1)."""
        columns, numbers = sums[..., :-1].copy(), self.features.number_columns
        given = columns[..., :1] - columns[..., numbers.stop : 2 * numbers.stop - 1]
        centres, scales = (each[..., None, :] for each in self.scaling)
        columns[..., numbers] = (columns[..., numbers] - given * centres) * scales
        return np.asarray(sums[..., -1] - self.mean * sums[..., 0] - (self.weights * columns).sum(-1))


def _number_spreads(features: Features, sums: Array) -> tuple[Array, Array]:
    """Over all arms: each number's mean, and its standard deviation."""
    (counts, centres), own = number_means(sums, len(features.numbers)), features.number_columns
    squares = np.diagonal(as_matrices(sums.sum(-2)), axis1=-2, axis2=-1)[..., own]
    variances = ratio(squares, counts) - centres**2
    return centres, np.sqrt(np.where(variances > 1e-14 * centres**2, variances, 0.0))


def _scaled(features: Features, sums: Array) -> tuple[Array, Array, Array]:
    centres, spreads = _number_spreads(features, sums)
    spreads, scales = np.where(spreads > 0, spreads, np.inf), np.ones((*centres.shape[:-1], features.columns + 1))
    scales[..., features.number_columns] = 1 / spreads
    matrices = shifted(as_matrices(sums), -centres)
    return matrices * scales[..., None, :, None] * scales[..., None, None, :], centres, spreads


def _with_fitted_ridges(
    spec: Spec,
    features: Features,
    products: Array,
    targets: Array,
    squares: Array,
    mean: Array,
    rounding: Array | float,
) -> tuple[Array, Array, Array]:
    """For each feature, over its columns in all arms: γ = Σ (1 - λ·A⁻¹) and λ = σ²·γ / Σθ², within 1 and n/arms."""
    counts = products[..., 0, 0]
    # A column that has always been 0 stands apart from the others, and leaving it out makes the inverses far cheaper.
    seen = np.flatnonzero(np.diagonal(products, axis1=-2, axis2=-1).reshape(-1, features.columns).any(0))
    products, targets, diagonal = products[..., seen[:, None], seen], targets[..., seen], np.arange(len(seen))
    owned = features.owners[seen, None] == np.arange(len(features.names))
    count, sizes = counts.sum(-1), np.abs(products[..., diagonal, diagonal])
    most = np.maximum(count / len(spec.arms) / _LEAST_EFFECT**2, 1.0)[..., None]
    next_ridges = np.ones((*count.shape, features.columns))
    for _ in range(_REFITS + 1):
        ridges, matrices = next_ridges[..., None, :], products.copy()
        matrices[..., diagonal, diagonal] += ridges[..., seen] + _ROUNDING * rounding * sizes
        inverses = np.linalg.inv(matrices)
        weights = (inverses @ targets[..., None])[..., 0]
        used = np.maximum(1 - ridges[..., seen] * inverses[..., diagonal, diagonal], 0.0).sum(-2)
        noise = _noise(spec, squares, (weights * targets).sum((-2, -1)), count, mean)[..., None]
        effects = (weights**2).sum(-2) @ owned
        fitted = np.clip(ratio(noise * (used @ owned), effects, 1.0), 1.0, most)
        next_ridges = np.where(features.owners >= 0, fitted[..., features.owners], 1.0)
    all_weights = np.zeros((*counts.shape, features.columns))
    all_inverses = np.eye(features.columns) / (ridges + all_weights)[..., None]
    all_weights[..., seen], all_inverses[..., seen[:, None], seen] = weights, inverses
    return all_weights, all_inverses * noise[..., None, None], noise


def _noise(spec: Spec, squares: Array, explained: Array, count: Array, mean: Array) -> Array:
    """σ² = (Σ (r - mean)² - θ·Σ x(r - mean) + 2·guess) / (n + 2). The guess keeps a few like rewards from ending all
    exploration."""
    guess = 0.25 if spec.reward.kind == "binary" else (spec.reward.sigma or 0.0) ** 2 or ratio(squares, count)
    noise: Array = (np.maximum(squares - explained, 0.0) + 2 * guess) / (count + 2) + (1e-9 * mean) ** 2 + 1e-60
    return noise
