"""The verdict in plain words. It advises only what the user can do: a live experiment can be revised, and the
advice gives the command; a lockstep one cannot."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from ..arrays import NO_ARM, Array
from ..errors import listed, shown
from ..experiment.spec import DEFAULT_POLICY
from ..statistics.evidence import ALL_PAIRS_SENT
from ..statistics.intervals import LEAST_REWARDS, has_enough_rewards
from .advice import Advice
from .comparisons import Comparer
from .delivery import what_to_mend
from .lift import in_words
from .standing import Standing

_SMALL_PART_OF_MEAN, _SMALL_PART_OF_NOISE = 0.05, 0.2
"""Without `min_effect`, arms nearly tie when they cannot differ by more than either."""
_NAMED_SITES, _NAMED_LIFTS = 12, 3


def marked(names: Sequence[str], mask: Array) -> str:
    return listed([names[i] for i in np.flatnonzero(mask).tolist()])


def some_sites(sites: Sequence[str], mask: Array, verb: tuple[str, str]) -> str:
    """Such as "2 sites ('a', 'b') have"."""
    count = int(mask.sum())
    return f"{count:,} site{'s' * (count > 1)} ({marked(sites, mask)}) {verb[count > 1]}"


class Wording:
    def __init__(
        self,
        comparer: Comparer,
        standing: Standing,
        sites: Sequence[str],
        advice: Advice,
        better: list[dict[str, Any]],
        metrics: dict[str, dict[str, Any]],
    ) -> None:
        """`better` has the comparisons of the arms that beat the control, and `metrics` their documents."""
        self._better, self._metrics = {each["arm"]: each for each in better}, metrics
        self._comparer, self._standing, self._sites = comparer, standing, sites
        self._spec, self._view, self._first = comparer.spec, comparer.view, int(standing.leader)
        self._advice, self._live, self._revise = advice, advice.live, advice.revise

    def message(self, site_leaders: dict[str, str] | None, first_decision_at: float | None, safe_to_stop: bool) -> str:
        spec, standing = self._spec, self._standing
        ending = "" if spec.finished is None else f"The experiment is finished, and serves {spec.finished!r}. "
        if self._first == NO_ARM:
            return ending + self._before_any_reward(first_decision_at)
        leader = spec.arms[self._first]
        if spec.in_play.sum() == 1:
            return ending + f"{leader!r} is the only arm in play, so there is nothing to compare it with."
        if not self._comparer.eligible[self._first]:
            return ending + f"{leader!r} leads, but it cannot win, as it is past a guardrail."
        if not standing.comparable:
            return ending + (
                "There is no leader, as the context gives each arm its own visitors, and only a floor lets the arms be "
                f"compared on the same ones.{self._set_a_floor()}"
            )
        if site_leaders is not None:
            return ending + self._by_site(site_leaders)
        if standing.won and self._comparer.evidence is None:
            return ending + f"{leader!r} wins: its interval is clear of every other arm's." + self._how_to_finish()
        if standing.won:
            barred = " that is within the guardrails" * bool((spec.in_play & ~self._comparer.eligible).any())
            reason = f"it is surely better than each other arm{barred}, where both had a chance."
            return ending + f"{leader!r} wins: {reason}{self._lifts([leader])}{self._how_to_finish()}"
        if standing.tied:
            effect = spec.verdict_rules.min_effect or 0.0
            effect = effect if isinstance(effect, str) else spec.reward.difference_text(effect, "-")
            return ending + (
                f"{leader!r} ties with {marked(spec.arms, standing.close)}: no arm beats it by min_effect "
                f"({effect}), and these lie within that of it."
                + self._lifts(self._better)
                + " It is safe to stop, and to serve any of them." * safe_to_stop
                + self._how_to_finish()
            )
        if held := self._held_up():
            return ending + f"{leader!r} leads, but there is no winner yet. {held}"
        if (overturned := int(self._comparer.restarts.overturned)) != NO_ARM:
            return ending + (
                f"The arms have changed: {spec.arms[overturned]!r} had won, but recent rewards surely favour another. "
                f"The evidence has started anew, and {leader!r} leads.{self._after_a_change(spec.arms[overturned])}"
            )
        if spec.finished is not None:
            return ending + f"{leader!r} leads, but the evidence names no winner.{self._lifts([spec.finished])}"
        if self.can_ship:
            return self._safe_to_ship()
        return f"{leader!r} leads, but there is no winner yet. {self._obstacle()}"

    @property
    def can_ship(self) -> bool:
        standing = self._standing
        return bool(self._better) and not (any(standing.unmeasured.values()) or standing.doubts.any())

    def _lifts(self, arms: Iterable[str]) -> str:
        shown = islice((self._better[arm] for arm in arms if arm in self._better), _NAMED_LIFTS)
        return "".join(
            f" Against {c['against']!r}, {c['arm']!r} is {in_words(self._spec, c)}"
            + (f", but surely worse on {listed(harms)}." if (harms := self._harms(c["arm"])) else ".")
            for c in shown
        )

    def _harms(self, arm: str) -> list[str]:
        """The metrics in which it is surely worse than the control."""
        return [
            name
            for name, metric in self._metrics.items()
            for each in metric["comparisons"]
            if each["arm"] == arm and each["low"] is not None
            if (each["low"] > 0 if metric["goal"] == "min" else each["high"] < 0)
        ]

    def _safe_to_ship(self) -> str:
        spec, better, standing = self._spec, [*self._better], self._standing
        leader, any_one = spec.arms[self._first], {1: "it", 2: "either"}.get(len(better), "any of them")
        gaps = (standing.differences.high if spec.reward.goal == "max" else -standing.differences.low)[
            standing.unbeaten
        ]
        most = (
            f": none can beat {leader!r} by more than {spec.reward.difference_text(gaps.max(), '-')}"
            if np.isfinite(gaps).all() and len(gaps)
            else ""
        )
        contest = marked(spec.arms, standing.unbeaten | (np.arange(len(spec.arms)) == self._first))
        return (
            f"{listed(better)} surely beat{'s' * (len(better) == 1)} the control, so {any_one} is safe to ship."
            f"{self._lifts(better)} Waiting would still settle which of {contest} is best{most}."
            + self._how_to_finish(min(better, key=lambda arm: (bool(self._harms(arm)), arm != leader)))
        )

    def _held_up(self) -> str:
        """What stands in a winner's way however good its evidence gets."""
        standing = self._standing
        if unmeasured := [name for name, lacks in standing.unmeasured.items() if lacks]:
            if (metric := self._spec.metrics[unmeasured[0]]).default is not None and metric.window:
                return f"The guardrail {shown(unmeasured[0])} has no values before {metric.window:,.0f} s have passed."
            return (
                f"The guardrail {listed(unmeasured)} has had no value for it, so it may be past the limit. Send the "
                "metric's values; if you send only the failures, it needs `default = 0`."
            )
        if standing.doubts.any() and (self._view["counts"].sum() >= LEAST_REWARDS or not standing.unbeaten.any()):
            return what_to_mend(self._comparer, self._first, standing.doubts, self._advice)
        return ""

    @property
    def _goes_on(self) -> bool:
        """Whether the file says that arms are expected to change."""
        return self._spec.reward.half_life not in (None, "never") or self._spec.retries_arms

    def _how_to_finish(self, arm: str | None = None) -> str:
        """Not where the file asks to follow change, or to serve different arms to different visitors."""
        spec = self._spec
        if spec.finished is not None or self._goes_on or spec.chooses_by_context:
            return ""
        return self._revise(f"To serve {repr(arm) if arm else 'it'} to all", "--finish", arm or spec.arms[self._first])

    def _after_a_change(self, overturned: str) -> str:
        spec = self._spec
        if spec.finished is not None:
            return self._revise("To choose again", "--reopen")
        if spec.half_life:
            return ""
        if spec.policy_name == DEFAULT_POLICY:
            return self._revise("To have agents follow such changes", "--set", "reward.half_life=auto")
        playing = spec.in_play[spec.arm_index[overturned]]
        return self._revise("To take its traffic away", "--pause-arm", overturned) if playing else ""

    def _before_any_reward(self, first_decision_at: float | None) -> str:
        reward, decisions = self._spec.reward, float(self._comparer.reports.decisions.sum())
        if self._view["counts"].any():
            return "No arm in play has a reward yet."
        if not decisions or not self._live:
            return "No rewards have been reported yet."
        made = f"{decisions:,.0f} decision{' has' if decisions == 1 else 's have'} been made, and none has counted yet."
        seconds = reward.window + reward.grace
        if self._spec.privacy:
            return f"{made} Under privacy, a site releases an arm's rewards only in batches, once their windows allow."
        if reward.default is None and reward.combine != "sum":
            return (
                f"{made} The first will count when its reward comes, which must be within its window of {seconds:g} s."
            )
        when = f"The first will count when its window closes, {seconds:g} s after it was made"
        if first_decision_at is not None and first_decision_at + seconds < 2**37:  # a date that can be written
            when += f": by {datetime.fromtimestamp(math.ceil(first_decision_at + seconds), UTC):%Y-%m-%d %H:%M:%S} UTC"
        return f"{made} {when}. It shows here after its agent's next sync."

    def _by_site(self, site_leaders: dict[str, str]) -> str:
        if not site_leaders:
            return 'Under "personal" each site seeks its own arm. None has had enough rewards to tell yet.'
        if len(best := set(site_leaders.values())) == 1:
            return f'Under "personal" each site seeks its own arm. So far all do best with {listed([*best])}.'
        each = ", ".join(f"{shown(arm)} at {shown(site)}" for site, arm in islice(site_leaders.items(), _NAMED_SITES))
        more = len(site_leaders) - _NAMED_SITES
        return (
            'Under the objective "personal" no one arm wins, as each site seeks its own. '
            f"The best so far: {each}{f', and others at {more:,} more sites' if more > 0 else ''}."
        )

    def _obstacle(self) -> str:
        """Why there is no winner, and what would change that."""
        spec, counts, unbeaten = self._spec, self._view["counts"], self._standing.unbeaten
        contenders = unbeaten | (np.arange(len(counts)) == self._first)
        if (silent := unbeaten & (counts == 0)).any():
            advice = self._revise("If none will come, retire the arm", "--retire-arm", spec.arms[int(silent.argmax())])
            return f"No reward has been reported for {marked(spec.arms, silent)}.{advice}"
        if (untried := contenders & ~self._comparer.tried_widely).any():
            return self._untried(self._first if untried[self._first] else int(untried.argmax()))
        if (young := contenders & ~has_enough_rewards(spec, counts)).any():
            reason = f"An interval takes {LEAST_REWARDS} rewards, and there are fewer for {marked(spec.arms, young)}."
            return f"{reason} {self._how_to_narrow()}"
        if (open_ended := unbeaten & np.isnan(self._standing.differences.low)).any():
            return self._not_compared(open_ended)
        _, low, high = self._standing.differences
        apart = np.maximum(high, -low)
        if (near := unbeaten & (apart <= self._negligible())).any() and not spec.retries_arms:
            most = spec.reward.difference_text(apart[near].max(), "-")
            return (
                f"It nearly ties with {marked(spec.arms, near)}: they differ by at most {most}, so a winner may "
                "never come."
                + self._revise(
                    "If that is too little to matter, finish the experiment on one of them",
                    "--finish",
                    spec.arms[self._first],
                )
            )
        return f"It cannot yet be told apart from {marked(spec.arms, unbeaten)}. {self._how_to_narrow()}"

    def _negligible(self) -> float:
        mean = float(self._view["estimates"][self._first])
        if self._spec.verdict_rules.min_effect is not None:
            return 0.0
        if self._spec.reward.kind == "binary":
            return _SMALL_PART_OF_MEAN * min(mean, 1 - mean)
        return min(_SMALL_PART_OF_MEAN * abs(mean), _SMALL_PART_OF_NOISE * float(self._view["noise"][self._first]))

    def _untried(self, arm: int) -> str:
        comparer = self._comparer
        sites = (comparer.judging & comparer.present)[:, 0] & (comparer.reports.tally.counts[:, arm] == 0)
        reason = f"{some_sites(self._sites, sites, ('has', 'have'))} not tried {self._spec.arms[arm]!r}."
        if (sites & ~comparer.permitted[:, arm]).any():
            retire = self._revise("Or retire it", "--retire-arm", self._spec.arms[arm])
            return (
                f"{reason} As long as `allowed` or `observes` keeps it from a site, it cannot win for all sites: "
                f'start a new experiment with objective = "personal".{retire}'
            )
        if not self._live:
            return f"{reason} {self._how_to_narrow()}"
        lead = "Wait for traffic there; or if none will come, retire the arm or remove the agent"
        return reason + self._revise(lead, "--remove-agent", self._sites[int(sites.argmax())])

    def _not_compared(self, arms: Array) -> str:
        comparer, names = self._comparer, marked(self._spec.arms, arms)
        sites = comparer.lacking(np.array(self._first), arms)
        if not sites.any() and not np.isnan(self._standing.differences.value[arms]).any():
            return f"Its rewards and those of {names} have all been 0, which gives no interval."
        who = some_sites(self._sites, sites, ("has", "have")) + " not" if sites.any() else "No site has"
        reason = f"{who} compared it with {names}, which takes decisions in which both have a chance."
        if len(self._spec.arms) > ALL_PAIRS_SENT:
            reason += " A site reports on a new leader at its second sync after the change."
        return f"{reason} {self._how_to_narrow()}"

    def _how_to_narrow(self) -> str:
        spec = self._spec
        if spec.policy_name == "fixed" or spec.floor > 0 or spec.floor_ends:
            return "More rewards will narrow the intervals."
        if spec.policy_name == DEFAULT_POLICY:
            return f"Without a floor, arms that trail are chosen too rarely to expect a winner.{self._set_a_floor()}"
        return (
            "A policy that seldom chooses the arms that trail may never give a winner. If you need one, "
            f'start a new experiment with the policy {DEFAULT_POLICY} and floor = "auto".'
        )

    def _set_a_floor(self) -> str:
        return (
            self._revise("If you need one, set a floor", "--set", "policy.floor=auto")
            or ' If you need one, start a new experiment with [policy] floor = "auto".'
        )
