"""Made-up visitors and metrics, for the sources `gaussian` and `bernoulli`."""

from collections.abc import Mapping

import numpy as np

from fedbandit_protocol.arrays import Array, of_arm
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.spec import Spec

from ..randomness import Stream
from ..rows import Rows


class MadeUpVisitors:
    """Each declared category is equally likely, and each number standard normal.

    `effects` adds to the arms' means: for a category, in its visitors; for a number, times its value.
    """

    def __init__(self, spec: Spec, rows: Rows, effects: Mapping[str, list[float] | dict[str, list[float]]]) -> None:
        self._spec, self._features = spec, Features.of(spec)
        self._stream, self._shifts = Stream(spec.seed, rows.trials, rows.names, "visitor"), np.zeros(rows.shape)
        self._sizes = np.array([len(kinds) for kinds in self._features.categories])
        self._effects = np.zeros((self._features.columns, len(spec.arms)))
        for name, effect in effects.items():
            for column, values in self._columns_of(name, effect).items():
                self._effects[column] = _for_each_arm(spec, values, f"source.effects.{name}", "effects")

    def _columns_of(self, name: str, effect: list[float] | dict[str, list[float]]) -> dict[int, list[float]]:
        features = self._features
        if name not in features.names:
            raise InputError(
                f"source.effects: [context] has no {shown(name)}{suggestion(name, features.names)}", "effects"
            )
        first, kinds = features.owners.tolist().index(place := features.names.index(name)), features.categories[place]
        if not kinds and isinstance(effect, list):
            return {first: effect}
        if kinds and isinstance(effect, dict) and effect.keys() <= kinds.keys():
            return {first + kinds[category]: values for category, values in effect.items()}
        wanted = f"a list for some of {shown(list(kinds))}" if kinds else "one list"
        raise InputError(f"source.effects.{name} takes {wanted}, with an entry for each arm", "effects")

    def arrive(self, step: int) -> Array:
        places = step * len(self._sizes) + np.arange(len(self._sizes))
        categories = np.floor(self._stream.uniforms(places + 2**60) * self._sizes)
        coded = np.where(self._sizes > 0, categories, self._stream.normals(places))
        self._shifts = self._features.as_columns(coded) @ self._effects
        return np.asarray(coded)

    def served(self, centres: Array, arms: Array) -> tuple[Array, Array]:
        """For the visitor who has just arrived: the chosen arm's mean, and how far that is from the best arm's."""
        means, sign = (centres + self._shifts).clip(*self._spec.reward.bounds), self._spec.reward.sign
        chosen = of_arm(means, arms)[..., 0]
        return chosen, (means * sign).max(-1) - chosen * sign


class MadeUpMetrics:
    """A binary metric is 1 at its arm's rate, and a real one normal about its arm's mean, with a deviation of 1."""

    def __init__(self, spec: Spec, rows: Rows, means: Mapping[str, list[float]]) -> None:
        for name in means.keys() - spec.metrics.keys():
            raise InputError(
                f"source.metrics: [metrics] has no {shown(name)}{suggestion(name, spec.metrics)}", "metrics"
            )
        names, nothing = sorted(spec.metrics), [np.nan] * len(spec.arms)
        self._means = np.array(
            [_for_each_arm(spec, means.get(n, nothing), f"source.metrics.{n}", "metrics") for n in names]
        ).T
        self._binary = np.array([spec.metrics[name].kind == "binary" for name in names])
        self._low, self._high = np.array([spec.metrics[name].bounds for name in names]).T
        self._stream = Stream(spec.seed, rows.trials, rows.names, "metric")

    def values(self, arms: Array, step: int) -> Array:
        means, places = self._means[arms], step * len(self._binary) + np.arange(len(self._binary))
        hits = (self._stream.uniforms(places + 2**60) < means) + 0 * means
        reals = (means + self._stream.normals(places)).clip(self._low, self._high)
        return np.asarray(np.where(self._binary, hits, reals))


def _for_each_arm(spec: Spec, values: list[float], where: str, key: str) -> list[float]:
    if len(values) != len(spec.arms):
        raise InputError(f"{where} has {len(values)} entries, but there are {len(spec.arms)} arms", ("source", key))
    return values
