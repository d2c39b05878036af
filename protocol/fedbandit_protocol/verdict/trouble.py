"""Arms in trouble, in words: those that a guardrail holds back, and those that are failing."""

from collections.abc import Iterator

import numpy as np

from ..errors import listed, shown
from .advice import Advice
from .comparisons import Comparer
from .failures import FLEET, Failing
from .trips import Trips


class Trouble:
    def __init__(self, comparer: Comparer, trips: Trips | None = None, failing: Failing | None = None) -> None:
        self._comparer, self._spec, self.trips = comparer, comparer.spec, trips or Trips()
        spec, breaches = self._spec, comparer.guardrails.breaches
        self.failing = {arm: sites for arm, sites in (failing or {}).items() if spec.in_play[spec.arm_index[arm]]}

        def guardrails(arm: str) -> list[str]:
            if arm in self.trips.by_arm:
                return self.trips.by_arm[arm].metrics
            return [name for name, breach in breaches.items() if breach.sure[spec.arm_index[arm]]]

        self.held = {arm: names for arm in spec.paused if (names := guardrails(arm))}
        """The arms that guardrails hold back, each with those guardrails."""

    @property
    def has_no_sound_arm(self) -> bool:
        """Whether at some site each arm in play fails or is past a guardrail, while others are held back."""
        eligible = [self._spec.arms[arm] for arm in np.flatnonzero(self._comparer.eligible).tolist()]
        local = [set(self.failing.get(arm, ())) for arm in eligible if FLEET not in self.failing.get(arm, ())]
        return bool(self.held) and (not local or bool(set.intersection(*local)))

    def no_sound_arm(self, advice: Advice) -> str:
        playing = [self._spec.arms[arm] for arm in np.flatnonzero(self._spec.in_play).tolist()]
        return (
            f"Every arm in play is failing ({listed(playing)}), while a guardrail holds back {listed([*self.held])}."
            + advice.revise("To resume them all", "--resume-arm", *self.held)
        )

    def paused(self, arms: list[str], advice: Advice) -> str:
        """Of some of the arms that are held back."""
        metrics = {name: self._spec.metrics[name] for arm in arms for name in self.held[arm]}
        limits = " and ".join(
            shown(name) + ("" if m.limit is None else f" ({m.text(m.limit)})") for name, m in metrics.items()
        )
        waits = {arm: self.trips.wait(self._spec, arm) for arm in arms if arm in self.trips.by_arm}
        retries = "".join(f" {arm!r} is tried again {wait:g} s after its pause." for arm, wait in waits.items() if wait)
        resume = advice.revise("Once that is mended", "--resume-arm", *arms)
        return f"Paused, and surely past the limit of {limits}: {listed(arms)}.{retries}{resume}"

    def fails(self, arm: str) -> str:
        sites = self.failing[arm]
        count = "the site" if len(sites) == 1 else f"{len(sites):,} sites:"
        where = "across the fleet" if FLEET in sites else f"at {count} {listed(sites)}"
        return f"{arm!r} is failing {where}. Its rewards have become far worse than they were."

    def warnings(self, advice: Advice) -> Iterator[str]:
        if self.held:
            yield self.paused([*self.held], advice)
        yield from map(self.fails, list(self.failing)[:5])
