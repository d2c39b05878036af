"""Delivery: the decisions whose rewards have not come, or came too late. The tally knows nothing of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..arrays import Array, numbers
from ..errors import InputError
from ..experiment.spec import Spec
from .outcomes import CLOSED, EARLY, OPENED, SILENT, Outcomes
from .statistic import Batching, Encoded, Statistic, are_finite


class DeliverySums(NamedTuple):
    """In the statistic they are one array, (..., 7, arms)."""

    open: Array
    """The decisions whose rewards may yet count."""
    silent: Array
    """Those that closed with no reward and no `default`."""
    early: Array
    """The windows that were closed early, before a reward had come."""
    surplus: Array
    """Over all arms' unanswered decisions, Σ ([it chose this arm] - this arm's probability). If rewards are lost alike,
    its expected step is 0, however the traffic and the losses move."""
    expired: Array
    """The rewards that came too late."""
    late_totals: Array
    late_squares: Array
    """Of what those rewards would have added to the `default` that counted in their place: the sum, and the squares."""

    @classmethod
    def of(cls, array: Array) -> "DeliverySums":
        return cls(*np.moveaxis(array, -2, 0))

    @property
    def unanswered(self) -> Array:
        return np.asarray(self.open + self.silent)


_SIGNED = ("surplus", "late_totals")
_FIRST_LATE = DeliverySums._fields.index("expired")


@dataclass(frozen=True)
class Delivery(Statistic):
    """It does not ask for probabilities. Where no other statistic does, `surplus` stays 0."""

    name: ClassVar[str] = "delivery"
    shown: ClassVar[bool] = False

    sums: Array

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.sync.mode == "live" or spec.privacy is not None

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: object = None) -> Self:
        return cls(np.zeros((*shape[:-1], len(DeliverySums._fields), shape[-1])))

    def add(self, outcomes: Outcomes) -> None:
        trial, agent = np.indices(outcomes.arms.shape[1:])
        own, sums = (trial, agent, outcomes.arms), DeliverySums.of(self.sums)
        if outcomes.late is not None:
            counts, values = np.moveaxis(np.nan_to_num(outcomes.late), -1, 0)
            for power, kept in enumerate((sums.expired, sums.late_totals, sums.late_squares)):
                np.add.at(kept, own, counts * values**power)
        if outcomes.events is None:
            return
        opened, closed, silent, early = (
            (outcomes.events & event != 0) * 1.0 for event in (OPENED, CLOSED, SILENT, EARLY)
        )
        for kept, terms in ((sums.open, opened - closed), (sums.silent, silent), (sums.early, early)):
            np.add.at(kept, own, terms)
        if len(outcomes.tables):
            tables = np.nan_to_num(outcomes.probabilities)
            had_a_chance = tables[outcomes.tables[:, None, None], *own] > 0
            unanswered, by_table = (opened - closed + silent) * had_a_chance, np.zeros(tables.shape[:-1])
            np.add.at(by_table, outcomes.tables, unanswered)
            np.add.at(sums.surplus, own, unanswered)
            sums.surplus[...] -= (by_table[..., None] * tables).sum(0)

    def merged(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)

    def reported(self) -> Self:
        """In single precision. A takeover can leave `open` below 0, and rounding can leave a surplus of nothing."""
        array = self.sums.astype(np.float32)
        sums = DeliverySums.of(array)
        np.maximum(sums.open, 0.0, out=sums.open)
        sums.surplus[...] *= sums.unanswered.any(-1, keepdims=True)
        return type(self)(array)

    def of_private_site(self, unreleased: Array) -> Self:
        """What does not depend on any reward: all decisions but those whose rewards have been released are open."""
        own, private = DeliverySums.of(self.sums), np.zeros_like(self.sums)
        DeliverySums.of(private).open[...] = own.unanswered + unreleased
        return type(self)(private)

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """Late rewards wait for a batch of their own."""
        sums = np.where(batching.released[..., None, :], self.sums, earlier.sums)
        late, before = self.sums[..., _FIRST_LATE:, :], earlier.sums[..., _FIRST_LATE:, :]
        sums[..., _FIRST_LATE:, :] = np.where(late[..., :1, :] - before[..., :1, :] >= batching.least, late, before)
        return type(self)(sums)

    def encoded(self) -> Encoded:
        """An array that is all 0 is left out."""
        rows = zip(DeliverySums._fields, self.sums.reshape(len(DeliverySums._fields), -1).astype(float), strict=True)
        return {name: row.tolist() if name == "surplus" else numbers(row) for name, row in rows if row.any()}

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        for name, values in encoded.items():
            if not (
                name in DeliverySums._fields and are_finite(values, arms) and (name in _SIGNED or min(values) >= 0)
            ):
                raise InputError(
                    f"statistics.delivery takes any of {', '.join(DeliverySums._fields)}, each with {arms} finite "
                    "numbers, no count being negative"
                )

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        zeros = [0] * arms
        return cls(np.array([[each.get(name, zeros) for name in DeliverySums._fields] for each in encoded], np.float32))
