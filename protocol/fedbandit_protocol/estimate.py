"""Each arm's value under the experiment's objective, in the three steps that `aggregate` describes."""

from dataclasses import dataclass

import numpy as np

from .reports import Reports
from .spec import Spec
from .tally import Array, ratio


@dataclass(frozen=True, slots=True)
class Basis:
    now: float


def survey(spec: Spec, reports: Reports, now: float) -> Basis:
    return Basis(now)


def add_up(spec: Spec, reports: Reports, basis: Basis) -> dict[str, Array]:
    counts, means, _ = reports.tally
    if spec.objective == "pooled":
        weights = counts
    else:
        weights = (counts > 0) * (reports.decisions[..., None] if spec.objective == "traffic" else 1.0)
    return {"weights": weights.sum(-2), "weighted": (weights * means).sum(-2)}


def finish(spec: Spec, sums: dict[str, Array], basis: Basis) -> dict[str, Array]:
    return {"estimates": ratio(sums["weighted"], sums["weights"], np.nan)}
