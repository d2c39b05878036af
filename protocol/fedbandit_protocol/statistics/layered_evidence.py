"""Evidence in layers, such as one for each metric. Each layer has the same sums as the reward's evidence."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, numbers
from ..errors import InputError
from ..experiment.spec import Spec
from .evidence import Evidence
from .outcomes import Outcomes
from .statistic import Encoded

_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class LayeredEvidence(Evidence):
    """Its last axis of rows is the layers."""

    sends_counts: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def layers(cls, spec: Spec) -> int: ...

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        rows, arms = (*rows, cls.layers(spec)), len(spec.arms)
        return replace(cls.empty((*rows, arms)), restarts=np.zeros((*rows, cls.restarts_size(arms))))

    def _add_values(self, outcomes: Outcomes, values: Array) -> None:
        """`values` is (n, trials, agents, layers), with NaN for none. Each layer is taken for an agent of its own."""
        _, trials, _, layers = values.shape
        as_agents = Evidence(*(each.reshape(trials, -1, *each.shape[3:]) for each in self))
        step = max(1, _CELLS_AT_ONCE // (values[0].size * self.sums.shape[-1]))
        for part in (slice(start, start + step) for start in range(0, len(values), step)):
            used, tables = np.unique(outcomes.tables[part], return_inverse=True)
            spread = Outcomes(
                arms=outcomes.arms[part].repeat(layers, -1),
                rewards=values[part].reshape(len(tables), trials, -1),
                times=np.zeros(1),
                probabilities=outcomes.probabilities[used].repeat(layers, -2),
                tables=tables,
                contexts=outcomes.contexts,
                adjustments=None if outcomes.adjustments is None else outcomes.adjustments[part].repeat(layers, -1),
            )
            as_agents.add(spread)

    def encoded(self) -> Encoded:
        """Each array holds that of the first layer, then that of the second, and so on."""
        own = self[(0,) * (self.rewards.ndim - 2)]
        parts = [Evidence.encoded(own[i]) | {"restarts": numbers(own.restarts[i])} for i in range(len(own.rewards))]
        return {key: [value for part in parts for value in part[key]] for key in parts[0]}

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        layers, restarts = cls.layers(spec), len(encoded.get("restarts", ()))
        if restarts != layers * cls.restarts_size(arms) or any(len(values) % layers for values in encoded.values()):
            raise InputError(f"statistics.{cls.name} takes the evidence of {layers} layers, each with its `restarts`")
        for part in _by_layer(encoded, layers):
            super().check(spec, part, arms)

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        layers = cls.layers(spec)
        parts = [part for each in encoded for part in _by_layer(each, layers)]
        return super().decoded(spec, parts, arms).map(lambda v: v.reshape(len(encoded), layers, *v.shape[1:]))


def _by_layer(encoded: Encoded, layers: int) -> list[Encoded]:
    sizes = {key: len(values) // layers for key, values in encoded.items()}
    return [{key: encoded[key][i * size : (i + 1) * size] for key, size in sizes.items()} for i in range(layers)]
