"""What an operator should hear of. A matter becomes an event when it arises, or rises in degree."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from .advice import Advice
from .comparisons import Comparer
from .delivery import delivery_sums, what_to_mend
from .failures import FLEET
from .judge import judge
from .standing import Standing
from .trouble import Trouble

EventType = Literal["winner", "tie", "changed", "guardrail", "arm_failing", "delivery", "agents_absent", "revision"]
_LEAST_LOST, _MUCH_LOST = 20, 0.02
"""Fewer lost rewards than that are no event; and this part of all is one, even where it casts no doubt on a lead."""


class Matter(NamedTuple):
    type: EventType
    wording: Callable[[], str]
    """It is called only for an event, as a verdict's message takes a pass over all reports."""
    arm: str | None = None
    site: str | None = None
    degree: float = 1.0

    @property
    def subject(self) -> str:
        return f"{self.type} {self.arm or ''}"


def matters(comparer: Comparer, found: Standing, sites: list[str], trouble: Trouble) -> Iterator[Matter]:
    """Those that hold now, in one experiment."""
    spec, advice, restarts = comparer.spec, Advice(comparer.spec), comparer.restarts

    def message() -> str:
        return judge(comparer, found, sites, trouble=trouble).message

    if restarts.number:
        overturned = None if restarts.overturned < 0 else spec.arms[restarts.overturned]
        yield Matter(
            "changed", partial(_changed, overturned, spec.arms[restarts.successor]), degree=int(restarts.number)
        )
    if found.won or found.tied:
        yield Matter("winner" if found.won else "tie", message, spec.arms[found.leader] if found.won else None)
    for arm in trouble.held:
        tripped_at = trouble.trips.by_arm[arm].time if arm in trouble.trips.by_arm else 0.0
        yield Matter("guardrail", partial(trouble.paused, [arm], advice), arm, degree=tripped_at)
    if trouble.has_no_sound_arm:
        yield Matter("guardrail", partial(trouble.no_sound_arm, advice))
    for arm, where in trouble.failing.items():
        at_one = len(where) == 1 and where != [FLEET] and len(sites) > 1
        yield Matter("arm_failing", partial(trouble.fails, arm), arm, where[0] if at_one else None, 1 if at_one else 2)
    if text := delivery_trouble(comparer, found):
        yield Matter("delivery", partial(str, text))


def _changed(overturned: str | None, successor: str) -> str:
    winner = "An arm" if overturned is None else repr(overturned)
    return f"The arms have changed: {winner} had won, but recent rewards surely favour {successor!r}."


def delivery_trouble(comparer: Comparer, found: Standing) -> str:
    """In words; empty if there is none. Rewards that are only on their way are none."""
    sums = delivery_sums(comparer)
    silent, late, early = (float(each.sum()) for each in (sums.silent, sums.expired, sums.early))
    if found.doubts.any() and silent + late + early >= _LEAST_LOST:
        return what_to_mend(comparer, int(found.leader), found.doubts, Advice(comparer.spec))
    if late + early < max(_LEAST_LOST, _MUCH_LOST * float(comparer.reports.decisions.sum())):
        return ""
    return (
        f"{late:,.0f} rewards have come too late for [reward] window, and {early:,.0f} windows were closed early, for "
        "want of `max_open`."
    )
