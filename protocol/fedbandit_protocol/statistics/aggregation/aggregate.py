"""The one aggregation, which the server and the simulator share.

It has three steps, so that a live server can follow single reports without going over all agents again:
`survey` looks at all reports for a few reference figures; given those, `add_up` makes totals to which each agent
contributes on its own; and `finish` turns totals into a view.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...arrays import Array, ratio
from ...experiment.spec import Spec
from ...messages.view import FIELDS, PLAIN_FIELDS, View
from ..report_arrays import ReportArrays
from . import estimate


@dataclass(frozen=True, slots=True)
class Totals:
    agents: int
    sums: dict[str, Array]
    highs: dict[str, Array]

    def replacing(self, old: "Totals | None", new: "Totals") -> "Totals | None":
        """The totals with some agents' old contribution, if they had one, exchanged for a new one.

        None where that would be inexact, and everything must be added up again: a maximum may have fallen, or a
        value that dwarfed the rest has left and would leave its rounding error behind.
        """
        highs = {key: np.maximum(high, new.highs[key]) for key, high in self.highs.items()}
        if old is None:
            return Totals(self.agents + new.agents, {key: v + new.sums[key] for key, v in self.sums.items()}, highs)
        sums = {key: (total - old.sums[key]) + new.sums[key] for key, total in self.sums.items()}
        if any((np.abs(old.sums[key]) > 1e4 * np.abs(sums[key])).any() for key in sums.keys() - estimate.CENTRED):
            return None
        if any(((old.highs[key] >= high) & (new.highs[key] < high)).any() for key, high in self.highs.items()):
            return None
        return Totals(self.agents - old.agents + new.agents, sums, highs)


def aggregate(spec: Spec, reports: ReportArrays, fields: Collection[str] = FIELDS, now: float = 0.0) -> View:
    """The view of at least one agent's reports. For a reproducible result, give them in the order of their names."""
    basis = None if set(fields) <= set(PLAIN_FIELDS) else survey(spec, reports, now)
    return finish(spec, add_up(spec, reports, basis, fields), basis, fields)


def survey(spec: Spec, reports: ReportArrays, now: float) -> estimate.Basis:
    return estimate.survey(spec, reports, now)


def add_up(spec: Spec, reports: ReportArrays, basis: estimate.Basis | None, fields: Collection[str] = FIELDS) -> Totals:
    counts, means, _ = reports.tally
    sums: dict[str, Array] = {}
    highs: dict[str, Array] = {}
    if basis is not None or "means" in fields:
        sums |= {"observers": (counts > 0).sum(-2, dtype=float), "means": means.sum(-2)}
    if basis is not None or "counts" in fields or "pooled_means" in fields:
        sums |= {"counts": counts.sum(-2), "rewards": (counts * means).sum(-2)}
    if "max_counts" in fields:
        highs["counts"] = counts.max(-2)
    if basis is not None:
        sums |= estimate.add_up(spec, reports, basis)
    for name, combine in spec.sync.extras.items():
        if combine in ("sum", "mean"):
            sums[f"extra {name}"] = reports.extras[name].sum(-2)
        else:
            highs[f"extra {name}"] = (reports.extras[name] * (1 if combine == "max" else -1)).max(-2)
    return Totals(counts.shape[-2], sums, highs)


def finish(spec: Spec, totals: Totals, basis: estimate.Basis | None, fields: Collection[str] = FIELDS) -> View:
    sums = totals.sums
    found = {} if basis is None else estimate.finish(spec, sums)
    if "means" in fields:
        found["means"] = ratio(sums["means"], sums["observers"], np.nan)
    if "max_counts" in fields:
        found["max_counts"] = totals.highs["counts"]
    if "counts" in fields:
        found["counts"] = sums["counts"]
    if "pooled_means" in fields:
        found["pooled_means"] = ratio(sums["rewards"], sums["counts"], np.nan)
    extras = {}
    for name, combine in spec.sync.extras.items():
        if combine in ("sum", "mean"):
            extras[name] = sums[f"extra {name}"] / (1 if combine == "sum" else totals.agents)
        else:
            extras[name] = totals.highs[f"extra {name}"] * (1 if combine == "max" else -1) + 0.0
    return View(totals.agents, {name: found[name] for name in fields}, extras, spec.revision)
