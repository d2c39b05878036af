"""A report: everything that leaves a site. It replaces the agent's last one, and never adds to it."""

from collections.abc import Collection
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from ..errors import InputError, shown, suggestion
from ..experiment.limits import MAX_ARMS, MAX_EXTRAS, MAX_SEQ, MAX_VALUE
from ..experiment.parsing import Model, Value
from ..experiment.spec import RewardSpec, Spec
from ..statistics.tally import Tally
from .view import FIELDS

_T = TypeVar("_T")
PerArm = Annotated[list[_T], Field(max_length=MAX_ARMS, fail_fast=True)]
Seq = Annotated[int, Field(ge=0, le=MAX_SEQ)]
Count = Annotated[float, Field(ge=0, le=MAX_VALUE)]
Square = Annotated[float, Field(ge=0, le=4 * MAX_VALUE**2)]
Tag = Annotated[str, Field(pattern="^[A-Za-z0-9._-]{1,64}$")]


class Report(Model):
    """An agent's cumulative tally. Arrays follow the spec's order of arms."""

    seq: Seq = Field(description="Rises with each report; in lockstep, the number of the meeting")
    counts: PerArm[Count] = Field(description="Rewards seen per arm; may fall or be fractional")
    means: PerArm[Value | None] = Field(description="Their means; null where the count is 0")
    variances: PerArm[Square | None] | None = Field(None, description="Their mean squared deviations")
    decisions: Count | None = Field(None, description="Decisions made; by default, the sum of the counts")
    extras: dict[str, PerArm[Annotated[float, Field(ge=-1e100, le=1e100)]]] | None = Field(
        None, max_length=MAX_EXTRAS, description="A user's policy's own arrays, as [sync] extras declares them"
    )
    fields: Annotated[list[str], Field(max_length=64, fail_fast=True)] | None = Field(
        None, description="The view's fields that are wanted"
    )
    id: Tag | None = Field(None, description="The experiment's id; a report for another is refused")
    writer: Tag | None = Field(None, description="Names the sending process")
    replaces: Seq | None = Field(None, description="The stored seq that a new writer takes over from")

    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def same_tally(self, other: "Report") -> bool:
        return self._content() == other._content()

    def _content(self) -> tuple[object, ...]:
        seen = [i for i, count in enumerate(self.counts) if count]
        arms = [(i, self.counts[i], self.means[i], self.variances and self.variances[i]) for i in seen]
        return arms, self.decided, self.extras or None

    @property
    def decided(self) -> float:
        return sum(self.counts) if self.decisions is None else self.decisions

    def tally(self, reward: RewardSpec) -> Tally:
        variances = np.array(self.variances or [None] * len(self.counts), dtype=float)
        return filled(np.array(self.counts, dtype=float), np.array(self.means, dtype=float), variances, reward)


def filled(counts: Any, means: Any, variances: Any, reward: RewardSpec) -> Tally:
    """Reported arrays as a tally, in which a variance that was left out (NaN) comes from `[reward]`."""
    seen = counts > 0
    means = np.where(seen, means, 0.0)
    if reward.kind == "binary":
        return Tally(counts, means, np.maximum(means * (1 - means), 0.0))
    # The mean squared deviation of n rewards is expected to be σ²(n - 1)/n.
    expected = reward.scale**2 * (1 - 1 / np.maximum(counts, 1.0))
    return Tally(counts, means, np.where(np.isnan(variances), expected, variances) * seen)


def check_report(report: Report, spec: Spec, sizes: Collection[int]) -> None:
    """Refuse a report that does not fit the experiment. `sizes` holds each revision's number of arms."""
    size = len(report.counts)
    if size not in sizes:
        raise InputError(f"counts has {size} entries, but the experiment has {len(spec.arms)} arms")
    extras = report.extras or {}
    for name, values in (("means", report.means), ("variances", report.variances), *extras.items()):
        if values is not None and len(values) != size:
            raise InputError(f"{shown(name)} has {len(values)} entries, but counts has {size}")
    if extras.keys() != spec.sync.extras.keys():
        raise InputError(f"extras has {shown(list(extras))}, but [sync] extras declares {list(spec.sync.extras)}")
    for name in report.fields or ():
        if name not in FIELDS:
            raise InputError(f"fields: unknown field {shown(name)}{suggestion(name, FIELDS)}")
    low, high = spec.reward.bounds
    low, high = low - 1e-9 * (1 + abs(low)), high + 1e-9 * (1 + abs(high))  # a running mean may round past a bound
    for arm, count, mean in zip(spec.arms, report.counts, report.means, strict=False):
        if count and mean is None:
            raise InputError(f"means: the arm {arm!r} has a count, so its mean cannot be null")
        if count and mean is not None and not low <= mean <= high:
            raise InputError(
                f"means: {mean} for the arm {arm!r} is outside the reward's range, {low:.6g} to {high:.6g}"
            )
