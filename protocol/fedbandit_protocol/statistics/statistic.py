"""What a statistic is: a summary of outcomes that merges with other sites'."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from ..arrays import Array, numbers, widened
from ..errors import InputError
from ..experiment.spec import Spec
from ..messages.view import View
from .outcomes import Outcomes

Encoded = dict[str, list[Any]]
"""One row's arrays by name, as they travel and as the server stores them."""


class Batching(NamedTuple):
    """What `min_batch` lets into a report."""

    spec: Spec
    least: int
    released: Array
    """A mask of the arms that have had at least so many rewards since the last report, or none."""


@dataclass(frozen=True)
class Statistic(ABC):
    """Subclass it as a frozen dataclass of arrays, and list the class in `reports/registry.py`.

    An array's first axes are rows (trials and agents, or the server's agents), and its last axis is the arms. With
    one number for each arm in every array, only the three abstract methods need writing.
    """

    name: ClassVar[str]
    blank: ClassVar[float] = 0.0
    """The value for an arm that has had no outcome. NaN travels as null."""
    needs_probabilities: ClassVar[bool] = False
    """Whether `add` reads the outcomes' probabilities, which an agent must then keep for each open decision."""
    shown: ClassVar[bool] = True
    """Whether the status and `result.json` give its merge over all sites as it is."""
    in_views: ClassVar[bool] = False
    """Whether views hold all sites' part of it, so that a site must know its own part of the one that it has."""

    @classmethod
    @abstractmethod
    def needed(cls, spec: Spec) -> bool:
        """Whether the experiment has a use for it. If not, it is neither kept nor sent."""

    @abstractmethod
    def add(self, outcomes: Outcomes) -> None:
        """Update the arrays in place."""

    @abstractmethod
    def merged(self, other: Self) -> Self:
        """The statistic of this one's outcomes and the other's together, row by row."""

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: Literal["C", "F"] = "C") -> Self:
        """Before any outcome. `shape` is the rows and then the arms."""
        return cls(*(np.full(shape, cls.blank, order=order) for _ in cls.__match_args__))

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: Literal["C", "F"] = "C") -> Self:
        """`empty` for an experiment. Override this one where the arrays' shapes depend on the spec."""
        return cls.empty((*rows, len(spec.arms)), order)

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        """The fields of the view that `follow` reads."""
        return ()

    def follow(self, spec: Spec, view: View) -> None:  # noqa: B027 (most depend on neither)
        """Adjust, in place, to the site's spec and its last view. It is called at the start and after any change."""

    def fits(self, spec: Spec) -> bool:
        """False if it must start anew under this revision."""
        return True

    def widened(self, arms: int) -> Self:
        """With room for arms that have been added."""
        return self.map(lambda values: widened(values, arms, self.blank))

    def reported(self) -> Self:
        """The part that goes into a report, as a copy."""
        return self.map(lambda values: values.copy("K"))

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """As it is for the arms that `batching.released` marks, and as it was in the `earlier` report for the
        others."""
        return type(self)(*(np.where(batching.released, new, old) for new, old in zip(self, earlier, strict=True)))

    def encoded(self) -> Encoded:
        """Of a single row."""
        return {name: numbers(values.ravel()) for name, values in vars(self).items()}

    @classmethod
    def is_current(cls, spec: Spec, encoded: Encoded) -> bool:
        """False for one that was made under a setting which has been revised since. It is left out, unchecked."""
        return True

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        """Raise `InputError` unless it could be this statistic's, in a report of so many arms."""
        if encoded.keys() != set(cls.__match_args__) or any(len(values) != arms for values in encoded.values()):
            raise InputError(f"statistics.{cls.name} takes {', '.join(cls.__match_args__)}, each with {arms} entries")

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        """A row for each of some checked reports, which all have so many arms."""
        arrays = (gathered(encoded, field.name) for field in fields(cls))
        return cls(*(np.where(np.isnan(values), cls.blank, values) for values in arrays))

    def total(self) -> Self:
        """The merge of all rows along the first axis, of which there is at least one. It merges them in pairs."""
        rest = self
        while (half := len(next(iter(rest))) // 2) > 0:
            pairs = rest[:half].merged(rest[half : 2 * half])
            rest = type(self)(*map(np.concatenate, zip(pairs, rest[2 * half :], strict=True)))
        return rest[0]

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*map(function, self))

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda values: values[rows])

    def __iter__(self) -> Iterator[Array]:
        return iter(vars(self).values())


def in_single(values: Array) -> list[Any]:
    """The values in one list, rounded to single precision, in which the compact form sends them at half the size."""
    rounded: list[float] = values.astype(np.float32).ravel().tolist()
    return rounded


def to_single(values: Array) -> Array:
    """The values as they will be once they have travelled in single precision."""
    rounded: Array = values.clip(-9e37, 9e37).astype(np.float32).astype(float)
    return rounded


def gathered(encoded: Sequence[Encoded], name: str) -> Array:
    """One array of several reports, a row for each."""
    return np.array([each[name] for each in encoded], dtype=float)


def are_finite(values: list[Any] | None, size: int) -> bool:
    """Whether a report's array has so many numbers, all of which fit in single precision."""
    return values is not None and len(values) == size and None not in values and max(map(abs, values), default=0) < 1e38


@dataclass(frozen=True)
class SharedStatistic(Statistic):
    """A statistic that also travels back: the view holds all sites' part of it, for a policy to learn from.

    A server adds the sites' terms up, and follows a new report by taking the old one's terms out again.
    """

    in_views: ClassVar[bool] = True

    @abstractmethod
    def summed(self) -> Array:
        """Over the agents, which are the last axis of rows."""

    @classmethod
    @abstractmethod
    def for_view(cls, spec: Spec, sums: Array) -> dict[str, Array]:
        """Each array has the trials, if any, and then one axis."""
