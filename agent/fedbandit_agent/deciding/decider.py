"""The decider: which arms are on offer to an application's request, and what a key that returns is told."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_protocol.context.features import Features, Given
from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.limits import MAX_NAME
from fedbandit_protocol.experiment.parsing import whole_number_as_text

from ..learning.learner import Learner
from ..learning.outcome import NO_CHANCES
from .chooser import Chooser, Offer
from .ledger import Ledger
from .matching import number_for_key
from .records import Record
from .sticky import Draw, Sticky, Visit, draw_of

_MOST_UNLISTED = 100


@dataclass(slots=True)
class Decision:
    id: str
    arm: str
    probability: float
    """The chance that this arm had of being chosen."""


class Decider:
    """It decides for a real site, whose learner has a single row."""

    def __init__(self, learner: Learner, chooser: Chooser, ledger: Ledger, sticky: Sticky | None) -> None:
        self._learner, self._chooser, self._ledger, self._sticky = learner, chooser, ledger, sticky
        self.draining = False
        """Once this is set, only a returning key gets a decision."""
        self.unlisted: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        """By feature, the values in this run that matched no category. Those past the first hundred count as None."""
        self.unknown_arms: Counter[str | None] = Counter()
        """The same for the names in `arms` and `exclude` that the experiment does not have."""
        self.revise()

    def revise(self) -> None:
        """Follow the learner to a new revision."""
        self._spec, self._features = self._learner.spec, Features.of(self._learner.spec)
        self._allowed = frozenset(np.flatnonzero(self._learner.rows.allowed).tolist())

    @property
    def decided(self) -> int:
        """The agent's decisions so far, in all its runs."""
        return int(self._learner.situation.decisions.item())

    def decide(
        self,
        key: str | None,
        arms: Iterable[str | int] | None,
        context: Mapping[str, Any] | None,
        now: float,
        exclude: Iterable[str | int] | None = None,
    ) -> tuple[Decision, int | None]:
        """A returning key's earlier decision, if that arm may still be served, and None. Otherwise a new decision, and
        its number in the ledger. With `exclude`, only the key's last decision is given again: an earlier one has been
        tried."""
        offer = self._offer(arms, exclude)
        given = self._checked(context) if context is not None or self._spec.context else ()
        if key is not None and self._sticky:
            key = self._sticky.hashed(key)
        visits = [] if key is None else self._visits(key, now)
        for visit in self._last_served(key, visits) if exclude and key is not None else visits:
            if self._may_serve(visit.arm, offer):
                if key is not None:
                    self._ledger.serve_again(key, visit.id, now)
                return Decision(visit.id, self._spec.arms[visit.arm], visit.probability), None
        draw = draw_of(key, now, self._spec.sticky) if key is not None and self._sticky and self._spec.sticky else None
        record = self._choose(key, offer, given, draw, now)
        if visits and self._sticky:  # A key whose arm has been overridden is no fair sample of the other arms.
            record.probabilities, draw = NO_CHANCES, None
        number, opened = self._ledger.open(record, draw.bucket if draw else 0)
        self._learner.note(opened)
        self._count_unlisted(given)
        return Decision(self._ledger.records.id_of(number), self._spec.arms[record.arm], record.probability), number

    def withdraw(self, number: int) -> None:
        """Take back a new decision that its caller will never hear of."""
        if withdrawn := self._ledger.withdraw(number):
            self._learner.note(withdrawn)
            self._learner.count_decisions(-1)

    def _offer(self, arms: Iterable[str | int] | None, exclude: Iterable[str | int] | None) -> Offer:
        if arms is None and exclude is None:
            return None
        offer = self._allowed if arms is None else self._allowed.intersection(self._positions(arms, "arms"))
        return offer if exclude is None else offer.difference(self._positions(exclude, "exclude"))

    def _positions(self, arms: Iterable[str | int], where: str) -> list[int]:
        """A catalogue may be ahead of the experiment, so an unknown name is left out; but `arms` needs a known one."""
        if isinstance(arms, str):
            raise InputError(f"`{where}` is a list of names, not one name")
        names = [arm if isinstance(arm, str) else str(whole_number_as_text(arm)) for arm in arms]
        index = self._spec.arm_index
        if not (known := [index[name] for name in names if name in index]) and where == "arms":
            return self._spec.known_arms(names, where)  # which names the first one, and its nearest
        for name in names if len(known) < len(names) else ():
            if name not in index:
                _count(self.unknown_arms, name[:MAX_NAME])
        return known

    def _checked(self, context: Mapping[str, Any] | None) -> Given:
        if context and not self._spec.context:
            raise InputError(f"the experiment {self._spec.name!r} declares no [context]")
        return self._features.checked(context)

    def _count_unlisted(self, given: Given) -> None:
        for name, categories, value in zip(self._features.names, self._features.categories, given, strict=False):
            if isinstance(value, str) and value not in categories:
                _count(self.unlisted[name], value)

    def _visits(self, key: str, now: float) -> list[Visit]:
        """The key's decisions that still hold. A sticky key's come oldest first, and any other's latest first."""
        ledger, window = self._ledger, self._spec.reward.window
        if self._sticky is None:
            visits = [ledger.visit(number) for number in ledger.records.of_key(key, ledger.first_open)]
            return [visit for visit in visits if now < visit.time + window]
        visits = [*self._sticky.earlier_visits.of(key), *map(ledger.visit, ledger.records.of_key(key))]
        return sorted(visit for visit in visits if visit.time > now - max(self._spec.sticky or 0, window))

    def _last_served(self, key: str, visits: list[Visit]) -> list[Visit]:
        records = self._ledger.records
        number = number_for_key(records, key, None, self._spec.reward.window)
        return [visit for visit in visits if number is not None and visit.id == records.id_of(number)]

    def _may_serve(self, arm: int, offer: Offer) -> bool:
        offered = self._allowed if offer is None else offer
        finished_on = self._spec.arm_index.get(self._spec.finished or "")
        return arm == finished_on if finished_on in offered else arm in offered

    def _choose(self, key: str | None, offer: Offer, given: Given, draw: Draw | None, now: float) -> Record:
        if self.draining:
            raise FedbanditError("the agent is draining, and makes no new decisions")
        if not (self._allowed if offer is None else offer):
            among = "" if offer is None else " among those given"
            raise InputError(f"no arm{among} is both in play and allowed for the agent {self._learner.rows.names[0]!r}")
        t = self.decided + 1
        context = np.array(self._features.coded(given), ndmin=3) if given else None
        uniforms = np.full((1, 1, 1), draw.uniform) if draw else None
        arms, distribution = self._chooser.choose(range(t, t + 1), now, self._ledger.pending, offer, context, uniforms)
        self._learner.count_decisions(1)
        arm, probabilities = arms.item(), distribution.packed if self._learner.needs_probabilities else None
        return Record(arm, distribution.probabilities.item(arm), probabilities, now, key, given)


def _count(counts: Counter[str | None], value: str) -> None:
    counts[value if value in counts or len(counts) < _MOST_UNLISTED else None] += 1
