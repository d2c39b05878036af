"""The evidence within each category of the context, for the results by group."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..arrays import NO_ARM
from ..experiment.spec import NUMBER, Spec
from ..messages.view import View
from ..statistics.evidence import Evidence, named_leader
from ..statistics.layered_evidence import LayeredEvidence
from ..statistics.outcomes import Outcomes
from ..statistics.statistic import Batching

MOST_CATEGORIES, _MOST_ARMS = 24, 20


def compared_categories(spec: Spec) -> list[tuple[str, str]]:
    """Each one's feature and name. Features are taken whole, in the order of their names, where they still fit."""
    found: list[tuple[str, str]] = []
    for feature, kind in sorted(spec.context.items()):
        if kind != NUMBER and len(found) + len(kind) <= MOST_CATEGORIES:
            found += [(feature, category) for category in kind]
    return found


@dataclass(frozen=True)
class CategoryEvidence(LayeredEvidence):
    """Its layers are the `compared_categories`."""

    name: ClassVar[str] = "category_evidence"

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and bool(compared_categories(spec)) and len(spec.arms) <= _MOST_ARMS

    @classmethod
    def layers(cls, spec: Spec) -> int:
        return len(compared_categories(spec))

    def follow(self, spec: Spec, view: View) -> None:
        if view.agents:
            self.restart(np.asarray(view.restarts)[..., None])
        self.name_anchors(named_leader(view)[..., None], NO_ARM if spec.control is None else spec.control)

    def add(self, outcomes: Outcomes) -> None:
        if outcomes.categories is not None and not np.isnan(outcomes.rewards).all():
            self._add_values(outcomes, np.where(outcomes.categories, outcomes.rewards[..., None], np.nan))

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """A category's rewards are a part of its arm's, so it waits for a batch of its own."""
        return self.in_batches(earlier, batching.least)
