"""The arms' recent values, in an experiment that forgets."""

from typing import NamedTuple

from ...arrays import Array
from .comparisons import Comparer


class RecentEstimates(NamedTuple):
    estimates: Array
    counts: Array


def recent_estimates(comparer: Comparer) -> RecentEstimates | None:
    return None
