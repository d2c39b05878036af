"""A visitor's context on its way to the model: as it is given, as one number for each feature, and as columns.

Features are in the order of their names. The columns are: 1; each number, or 0 if it is missing; for each number, 1 if
it is missing; and for each feature with categories, 1 in the column of its category, or in the last for any other.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, shown, suggestion
from ..experiment.limits import MAX_NAME, MAX_VALUE
from ..experiment.spec import NUMBER, Spec, category_text

Given = tuple[str | float | None, ...]
"""Each feature's value, once it has been checked."""


class Scaling(NamedTuple):
    """Each number x becomes (x - centre)·scale."""

    centres: Array
    scales: Array


class Features:
    def __init__(self, declared: tuple[tuple[str, tuple[str, ...]], ...]) -> None:
        self.names = [name for name, _ in declared]
        self.categories = [{text: i for i, text in enumerate(kinds)} for _, kinds in declared]
        """For each feature, its categories' places; empty for a number."""
        self.numbers = np.array([i for i, kinds in enumerate(self.categories) if not kinds], int)
        self.categorical = np.array([i for i, kinds in enumerate(self.categories) if kinds], int)
        count, sizes = len(self.numbers), [len(kinds) + 1 for kinds in self.categories if kinds]
        self.number_columns = slice(1, 1 + count)
        *starts, self.columns = (1 + 2 * count + np.cumsum([0, *sizes], dtype=int)).tolist()
        self.first_columns = np.array(starts, int)
        """Of each feature with categories."""
        self.owners = np.array([-1, *self.numbers, *self.numbers, *self.categorical.repeat(sizes)], int)
        """Each column's feature."""
        self._spellings = [{_plain(text): text for text in reversed(kinds)} for _, kinds in declared]
        self._places = {name: i for i, name in enumerate(self.names)}

    @staticmethod
    def of(spec: Spec) -> "Features":
        kinds = sorted(spec.context.items())
        return _features(tuple((name, () if kind == NUMBER else tuple(kind)) for name, kind in kinds))

    def checked(self, context: Mapping[str, Any] | None) -> Given:
        """None and NaN are missing values."""
        given: list[str | float | None] = [None] * len(self.names)
        if context is not None and not isinstance(context, Mapping):
            raise InputError(f"`context` gives values by their features' names, and is not {shown(context)}")
        for name, value in (context or {}).items():
            if (place := self._places.get(name)) is None:
                raise InputError(f"context: unknown feature {shown(name)}{suggestion(str(name), self.names)}")
            given[place] = self.category(place, _text(name, value)) if self.categories[place] else _number(name, value)
        return tuple(given)

    def category(self, feature: int, text: str | None) -> str | None:
        """The declared category that the text spells; the text itself if there is none, and None for blanks."""
        if text is None or text in self.categories[feature]:
            return text
        return self._spellings[feature].get(_plain(text), text) if text.strip() else None

    def named(self, given: Given) -> dict[str, Any]:
        return {name: value for name, value in zip(self.names, given, strict=True) if value is not None}

    def coded(self, given: Sequence[Any]) -> list[float]:
        """A number as it is, a category as its place, and NaN for a missing value."""
        return [
            math.nan if value is None else kinds.get(value, len(kinds)) if kinds else value
            for value, kinds in zip(given, self.categories, strict=True)
        ]

    def as_columns(self, coded: Array, scaling: Scaling | None = None) -> Array:
        """From (..., features) to (..., columns)."""
        numbers, places, count = coded[..., self.numbers], coded[..., self.categorical], len(self.numbers)
        if scaling is not None:
            numbers = (numbers - scaling.centres) * scaling.scales
        columns, missing = np.zeros((*coded.shape[:-1], self.columns)), np.isnan(numbers)
        ones = np.where(places == places, places + self.first_columns, 0).astype(np.intp)
        columns.ravel()[ones + np.arange(0, columns.size, self.columns).reshape(*ones.shape[:-1], 1)] = 1.0
        columns[..., 0], columns[..., 1 + count : 1 + 2 * count] = 1.0, missing
        columns[..., self.number_columns] = np.where(missing, 0.0, numbers)
        return columns


_features = lru_cache(64)(Features)


@lru_cache(4096)
def _plain(text: str) -> str:
    """Without what people and programs vary: case, spaces around it, the Unicode form, and a whole number's ".0"."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _text(name: str, value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str | bool | np.bool_):
        return str(value)[:MAX_NAME] if isinstance(value, str) else category_text(bool(value))
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_whole and abs(whole := int(value)) < 10**MAX_NAME:
        return str(whole)
    raise InputError(f"context: {shown(name)} is a category, so it takes text or a whole number, not {shown(value)}")


def _number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not (hasattr(value, "as_integer_ratio") or isinstance(value, Real)):
        raise InputError(f"context: {shown(name)} takes a number, not {shown(value)}")
    if abs(value) == math.inf:
        raise InputError(f"context: {shown(name)} takes a finite number, not {shown(value)}")
    return None if value != value else float(min(max(value, -MAX_VALUE), MAX_VALUE))
