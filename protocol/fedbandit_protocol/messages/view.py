"""A view: the per-arm aggregates that the server sends back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, numbers, widened


class ViewField(NamedTuple):
    signed: bool
    """Whether it is in the reward's units, and so changes sign with it."""
    empty: float
    """Its value for an arm that no agent has observed."""
    meaning: str


LEVELLED = "levelled_means"
OWN_SITE = "site"
"""Among a view's statistics, for an agent that shares its site: that site's `counts`, `means`, `variances` and
`offsets`, the agent's own report included."""
LEADING, SUSPECTED, CONTENDING = MARKS = "leading", "suspected", "contending"
"""The fields that come from the verdict, and not from sums."""

# The compact form names a field by its position here, so new fields go at the end.
FIELDS = {
    "means": ViewField(True, math.nan, "The mean of the agents' means, over agents that have observed the arm"),
    "max_counts": ViewField(False, 0.0, "The largest of the agents' counts"),
    "counts": ViewField(False, 0.0, "The sum of the agents' counts"),
    "pooled_means": ViewField(True, math.nan, "The mean of all rewards"),
    "estimates": ViewField(True, math.nan, "The arm's value under the experiment's objective"),
    "effective_counts": ViewField(False, 0.0, "How many rewards from one site would give an estimate as precise"),
    "noise": ViewField(False, 0.0, "The standard deviation of one reward within a site"),
    "spreads": ViewField(False, 0.0, "The standard deviation of the arm's true mean between sites"),
    LEADING: ViewField(False, 0.0, "1 for the arm that reports should compare the others with, and else 0"),
    SUSPECTED: ViewField(False, 0.0, "1 for an arm in play that is past a guardrail where it is served, and else 0"),
    LEVELLED: ViewField(True, math.nan, "The mean of all rewards, less their sites' offsets"),
    CONTENDING: ViewField(False, 0.0, "1 for the leader and for its nearest rivals that are not ruled out, and else 0"),
}
PLAIN_FIELDS = ("means", "max_counts", "counts", "pooled_means")
"""What a report that asks for nothing in particular is answered with."""


@dataclass(frozen=True, slots=True)
class View:
    """`view["means"]` is an array with arms on the last axis; `agents` is how many have reported."""

    agents: int
    fields: Mapping[str, Array]
    extras: Mapping[str, Array] = field(default_factory=dict)
    revision: int = 1
    restarts: Any = 0
    """How often the evidence has started anew. In a simulation it is an array, with an axis of one for the arms."""
    statistics: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    """All sites' part of each statistic that agents learn from. Each array has one axis in place of the arms."""

    def __getitem__(self, name: str) -> Array:
        return self.fields[name]

    @classmethod
    def empty(cls, arms: int, fields: Iterable[str] = FIELDS, extras: Iterable[str] = ()) -> "View":
        """The view before any report."""
        return cls(
            0,
            {name: np.full(arms, FIELDS[name].empty) for name in fields},
            {name: np.zeros(arms) for name in extras},
        )

    def signed(self, sign: float) -> "View":
        """The view of the rewards times 1 or -1. Extras are the policy's own, and stay as they are."""
        if sign > 0:
            return self
        return replace(self, fields={k: 0.0 - v if FIELDS[k].signed else v for k, v in self.fields.items()})

    def marking(self, name: str, arms: Array) -> "View":
        """With a mask of arms as that field."""
        return replace(self, fields={**self.fields, name: arms * 1.0})

    def widened(self, arms: int) -> "View":
        fields = {name: widened(values, arms, FIELDS[name].empty) for name, values in self.fields.items()}
        return replace(self, fields=fields, extras={k: widened(v, arms) for k, v in self.extras.items()})

    def map(self, function: Callable[[Array], Array]) -> "View":
        return View.joined([self], lambda arrays: function(arrays[0]))

    @staticmethod
    def joined(views: Sequence["View"], join: Callable[[list[Array]], Array]) -> "View":
        """The last of the views, with each of its arrays made from that array of all of them."""

        def each(tables: list[Mapping[str, Array]]) -> dict[str, Array]:
            return {name: join([table[name] for table in tables]) for name in tables[-1]}

        last = views[-1]
        restarts = join([view.restarts for view in views]) if isinstance(last.restarts, np.ndarray) else last.restarts
        statistics = {name: each([view.statistics[name] for view in views]) for name in last.statistics}
        fields, extras = each([view.fields for view in views]), each([view.extras for view in views])
        return View(last.agents, fields, extras, last.revision, restarts, statistics)

    def document(self, fields: Sequence[str] | None = None) -> dict[str, Any]:
        """The plain form, with the named fields or else all that this view has."""
        arrays = {name: numbers(self.fields[name]) for name in (self.fields if fields is None else fields)}
        extras = {"extras": {name: numbers(values) for name, values in self.extras.items()}} if self.extras else {}
        shared = {name: {key: numbers(v) for key, v in arrays.items()} for name, arrays in self.statistics.items()}
        further = {key: value for key, value in (("restarts", self.restarts), ("statistics", shared)) if value}
        return {"agents": self.agents, **arrays, **extras, "revision": self.revision, **further}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "View":
        return cls(
            int(document["agents"]),
            {name: np.array(document[name], dtype=float) for name in FIELDS if name in document},
            {name: np.array(values, dtype=float) for name, values in document.get("extras", {}).items()},
            int(document.get("revision", 1)),
            int(document.get("restarts", 0)),
            {
                name: {key: np.array(values, dtype=float) for key, values in arrays.items()}
                for name, arrays in document.get("statistics", {}).items()
            },
        )
