"""The one aggregation, which the server and the simulator share.

It has three steps, so that a live server can follow single reports without going over all agents again:
`reference_figures` looks at all reports; given those, `add_up` makes totals to which each agent contributes on its
own; and `make_view` turns totals into a view.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from ..arrays import Array, ratio
from ..experiment.spec import Spec
from ..messages.view import FIELDS, LEVELLED, MARKS, PLAIN_FIELDS, View
from ..reports.report_arrays import ReportArrays
from .estimate import estimate
from .sharing import SharedTotals, shared_statistics
from .sums import CENTRED, FitSums, PlainSums, Reference, WeightedSums, reference_figures, sums_over_agents

_Sums = TypeVar("_Sums", PlainSums, FitSums, WeightedSums)


@dataclass(frozen=True, slots=True)
class Totals:
    """Sums and maxima over some agents. The names are the fields of the classes in `sums`, and those of extras."""

    agents: int
    sums: dict[str, Array]
    highs: dict[str, Array]

    def part(self, kind: type[_Sums]) -> _Sums:
        return kind._make(self.sums[name] for name in kind._fields)

    def plus(self, other: "Totals") -> "Totals":
        highs = {key: np.maximum(high, other.highs[key]) for key, high in self.highs.items()}
        return Totals(self.agents + other.agents, {key: v + other.sums[key] for key, v in self.sums.items()}, highs)

    def replacing(self, old: "Totals | None", new: "Totals") -> "Totals | None":
        """The totals with some agents' old contribution, if they had one, exchanged for a new one.

        None where that would be inexact, and everything must be added up again: a maximum may have fallen, or a
        value that dwarfed the rest has left and would leave its rounding error behind.
        """
        if old is None:
            return self.plus(new)
        highs = {key: np.maximum(high, new.highs[key]) for key, high in self.highs.items()}
        sums = {key: (total - old.sums[key]) + new.sums[key] for key, total in self.sums.items()}
        if any((np.abs(old.sums[key]) > 1e4 * np.abs(sums[key])).any() for key in sums.keys() - CENTRED):
            return None
        if any(((old.highs[key] >= high) & (new.highs[key] < high)).any() for key, high in self.highs.items()):
            return None
        return Totals(self.agents - old.agents + new.agents, sums, highs)


def aggregate(spec: Spec, reports: ReportArrays, fields: Collection[str] = FIELDS, now: float = 0.0) -> View:
    """The view of at least one agent's reports. For a reproducible result, give them in the order of their names."""
    if needs_only_plain_sums(spec, fields):
        return make_view(spec, add_up(spec, reports, None), fields)
    reference = reference_figures(spec, reports, now)
    view = make_view(spec, add_up(spec, reports, reference), fields)
    return replace(view, statistics=SharedTotals.of(spec, reports).for_view())


def needs_only_plain_sums(spec: Spec, fields: Collection[str]) -> bool:
    return all(name in PLAIN_FIELDS for name in fields) and not shared_statistics(spec)


def add_up(spec: Spec, reports: ReportArrays, reference: Reference | None) -> Totals:
    """Without `reference`, only what the plain fields need."""
    if len(parts := reports.parts()) == 1:
        return _add_up_part(spec, reports, reference)
    return reduce(Totals.plus, (_add_up_part(spec, reports[part], reference) for part in parts))


def _add_up_part(spec: Spec, reports: ReportArrays, reference: Reference | None) -> Totals:
    parts = sums_over_agents(spec, reports, reference)
    sums = {name: values for part in parts for name, values in part._asdict().items()}
    highs = {"max_counts": reports.tally.counts.max(-2)}
    for name, combine in spec.sync.extras.items():
        if combine in ("sum", "mean"):
            sums[f"extra {name}"] = reports.extras[name].sum(-2)
        else:
            highs[f"extra {name}"] = (reports.extras[name] * (1 if combine == "max" else -1)).max(-2)
    return Totals(reports.decisions.shape[-1], sums, highs)


def make_view(spec: Spec, totals: Totals, fields: Collection[str]) -> View:
    plain = totals.part(PlainSums)
    found = {
        "means": ratio(plain.means, plain.observers, np.nan),
        "max_counts": totals.highs["max_counts"],
        "counts": plain.counts,
        "pooled_means": ratio(plain.rewards, plain.counts, np.nan),
    }
    if not found.keys() >= set(fields):
        weighted = None if spec.objective == "pooled" else totals.part(WeightedSums)
        found |= estimate(spec, plain, totals.part(FitSums), weighted)._asdict()
        found[LEVELLED] = ratio(plain.rewards - plain.offsets, plain.counts, np.nan)
        found |= dict.fromkeys(MARKS, np.zeros(plain.counts.shape))  # A review marks these, as totals cannot.
    extras = {}
    for name, combine in spec.sync.extras.items():
        if combine in ("sum", "mean"):
            extras[name] = totals.sums[f"extra {name}"] / (1 if combine == "sum" else totals.agents)
        else:
            extras[name] = totals.highs[f"extra {name}"] * (1 if combine == "max" else -1) + 0.0
    return View(totals.agents, {name: found[name] for name in fields}, extras, spec.revision)
