"""Evidence: how two arms' rewards differed on the decisions where both had a chance. The verdict rests on it.

A bandit moves its traffic while the world moves too, so two lifetime means cover different periods and visitors. Here
each reward is weighted by the probabilities of its own decision, and whatever moves both arms alike cancels out.

Take an outcome with the arm k and the reward r, and another arm j. Let m be the two arms' recent mean before it. Then

    o = p_j·p_k / (p_j + p_k)        h = min(1, o / 0.02)        x = h·(r - m) / p_k

and the sums of k against j get

    W += h / (p_j + p_k)        D += x        V += x²        M += x²·p_k / p_j

while those of j against k get the same, but D -= x. Whatever m is, D's expected step is W's times the true difference.
No third arm's reward enters a pair's sums, so an outlier spoils only its own arm's.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..arrays import NO_ARM, Array, widened
from ..errors import InputError
from ..experiment.spec import Spec
from ..messages.view import LEADING, View
from .outcomes import Outcomes
from .pairs import REVERSED, PairSums, distinct_pairs, from_distinct_pairs, sums_against, sums_for
from .statistic import Batching, Encoded, Statistic, are_finite, gathered, in_single

POLICIES = ("thompson", "fixed")
"""Those that gather evidence. The papers' policies give most arms no chance in most decisions."""
ALL_PAIRS_SENT = 6
"""Up to this many arms, a report holds every pair. With more, it holds those with the leader or the control."""
_ALL_PAIRS_KEPT = 20
"""Up to this many, a site keeps every pair. With more, those with the leader, the control or the leader before."""
_FAIR_OVERLAP = 0.02
"""Decisions with at least this o count alike. The others count less, which keeps h/p within 50."""
_LEAST_OVERLAP = 1e-6
_LONGEST_PERIOD = 2048
_LARGEST = 1e38


class _Groups(NamedTuple):
    """Outcomes that share their row, their arm and their probabilities. Each array is (groups, 1)."""

    rows: Array
    arms: Array
    tables: Array
    """Where their probabilities are, among those of all tables and rows."""
    counts: Array
    means: Array
    squares: Array
    """The sum of their rewards' squared deviations from `means`."""


@dataclass(frozen=True)
class Evidence(Statistic):
    name: ClassVar[str] = "evidence"
    needs_probabilities: ClassVar[bool] = True
    shown: ClassVar[bool] = False

    anchors: Array
    sums: Array
    """These two are laid out as `pairs` says."""
    rewards: Array
    """How many it covers, (..., 1)."""
    restarts: Array
    """How often it has started anew, (..., 1)."""
    named: Array
    """The leader and the control, (..., 2). It stays at the site, as does `recent`."""
    recent: Array
    """Each arm's count and sum of rewards, (..., 2, 2, arms): of earlier periods, which give m, and of this one."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.policy_name in POLICIES and spec.privacy is None

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        return (LEADING,) if cls.needed(spec) and len(spec.arms) > ALL_PAIRS_SENT else ()

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: object = None) -> Self:
        *rows, arms = shape
        anchors = _first_anchors(rows, arms, at_site=True)
        sums, recent = np.zeros((*anchors.shape, 4, arms)), np.zeros((*rows, 2, 2, arms))
        return cls(anchors, sums, np.zeros((*rows, 1)), np.zeros((*rows, 1)), np.full((*rows, 2), NO_ARM), recent)

    @classmethod
    def _for_report(cls, anchors: Array, sums: Array, rewards: Array, restarts: Array) -> Self:
        """In single precision, as it travels: on a server it would otherwise be most of an experiment's memory."""
        nothing, sums = np.zeros((*anchors.shape[:-1], 0)), sums.clip(-_LARGEST, _LARGEST).astype(np.float32)
        return cls(anchors.copy(), sums, rewards.copy(), restarts.copy(), nothing, nothing)

    def against(self, arm: Array) -> PairSums:
        """Every arm's sums against each row's `arm`."""
        return PairSums(*np.moveaxis(sums_against(self.anchors, self.sums, arm), -2, 0))

    # Learning

    def follow(self, spec: Spec, view: View) -> None:
        if view.agents and (anew := (self.restarts != view.restarts)[..., 0]).any():
            self.sums[anew], self.rewards[anew], self.restarts[...] = 0.0, 0.0, view.restarts
        leader = self.named[..., 0].copy()
        if LEADING in view.fields:
            self.named[..., 0] = np.where(view[LEADING].any(-1), view[LEADING].argmax(-1), leader)
        self.named[..., 1] = NO_ARM if spec.control is None else spec.control
        if len(spec.arms) > _ALL_PAIRS_KEPT:
            before = np.where(self.named[..., 0] == leader, self.anchors[..., 2], leader)
            anchors = np.concatenate([self.named, before[..., None]], axis=-1)
            self.sums[...], self.anchors[...] = sums_for(self.anchors, self.sums, anchors), anchors

    def add(self, outcomes: Outcomes) -> None:
        """A row's outcomes fall into periods that grow in length, and m changes only between two. So m depends on the
        order of the outcomes alone, and not on how many were added at once."""
        probabilities = outcomes.probabilities.reshape(-1, self.sums.shape[-1])
        if outcomes.is_a_stretch and (self._room() >= len(outcomes.arms)).all() and not np.isnan(probabilities).any():
            self._add_groups(_groups_of_stretch(outcomes), probabilities)
            return
        left, start = outcomes.with_probabilities(), 0
        while start < len(left):
            part = slice(start, start + _LONGEST_PERIOD)
            if left[part].any():
                taken = left[part] & (left[part].cumsum(0) <= self._room())
                self._add_groups(_grouped(outcomes, part, taken), probabilities)
                left[part] &= ~taken
            waiting = np.flatnonzero(left[part].any((1, 2)))
            start += waiting[0] if len(waiting) else _LONGEST_PERIOD

    def _room(self) -> Array:
        """For how many more outcomes each row's period lasts."""
        counts = np.add.reduce(self.recent[..., 0, :], -1)
        room: Array = np.minimum(np.maximum(np.ceil(2 * counts[..., 0]), 1), _LONGEST_PERIOD) - counts[..., 1]
        return room

    def _add_groups(self, groups: _Groups, probabilities: Array) -> None:
        slots, _, arms = self.sums.shape[-3:]
        sums, recent = self.sums.reshape(-1), self.recent.reshape(-1, 2, 2, arms)
        anchors, fields = self.anchors.reshape(-1, slots)[groups.rows[:, 0]], np.arange(4)[:, None, None] * arms

        def add_at(rows: Array, slot: Array, arm: Array, terms: Array) -> None:
            np.add.at(sums, (((rows * slots + slot) * 4 * arms + arm) + fields).ravel(), terms.ravel())

        # Each group's arm against every anchor; then, where that arm is an anchor, every arm against it.
        terms, everyone = _terms(groups, anchors, probabilities, recent[:, 0]), np.arange(arms)
        add_at(groups.rows, np.arange(slots), groups.arms, terms)
        if arms <= _ALL_PAIRS_KEPT:
            own, slot = groups, groups.arms[:, 0]
        else:
            which, slot = np.nonzero(anchors == groups.arms)
            own = _Groups(*(values[which] for values in groups))
            terms = _terms(own, everyone, probabilities, recent[:, 0])
        add_at(own.rows, slot[:, None], everyone, REVERSED[..., None] * terms)
        np.add.at(recent[:, 1, 0], (groups.rows, groups.arms), groups.counts)
        np.add.at(recent[:, 1, 1], (groups.rows, groups.arms), groups.counts * groups.means)
        np.add.at(self.rewards.reshape(-1), groups.rows, groups.counts)
        earlier, current, ended = self.recent[..., 0, :, :], self.recent[..., 1, :, :], self._room() <= 0
        earlier[ended], current[ended] = earlier[ended] / 2 + current[ended], 0.0

    # Merging and reporting

    def merged(self, other: Self) -> Self:
        """In this one's layout. A slot that is free here takes the other's anchor."""
        anchors, shared = self.anchors.copy(), min(self.anchors.shape[-1], other.anchors.shape[-1])
        np.copyto(anchors[..., :shared], other.anchors[..., :shared], where=anchors[..., :shared] == NO_ARM)
        restarts = np.maximum(self.restarts, other.restarts)
        parts = [(each, each.restarts == restarts) for each in (self, other)]
        sums = sum(sums_for(each.anchors, each.sums, anchors) * counts[..., None, None] for each, counts in parts)
        rewards = sum(each.rewards * counts for each, counts in parts)
        named = self.named.copy()
        if self.sums.shape[-1] > ALL_PAIRS_SENT and named.size:
            np.copyto(named, other.anchors[..., :2], where=named == NO_ARM)
        return type(self)(anchors, np.asarray(sums), np.asarray(rewards), restarts, named, self.recent.copy())

    def widened(self, arms: int) -> Self:
        """Where there are now too many arms to have every pair, the anchors with the most weight stay."""
        if arms == self.sums.shape[-1]:
            return self
        at_site = self.recent.ndim > self.rewards.ndim
        anchors = _first_anchors(self.anchors.shape[:-1], arms, at_site)
        if (slots := anchors.shape[-1]) == self.anchors.shape[-1]:
            anchors = self.anchors
        elif slots < arms:
            heaviest = np.argsort(-self.sums[..., 0, :].sum(-1), kind="stable")[..., :slots]
            anchors[..., : heaviest.shape[-1]] = np.take_along_axis(self.anchors, heaviest, -1)
            anchors = np.concatenate([self.named, anchors[..., :1]], axis=-1) if at_site else anchors
        sums = sums_for(self.anchors, widened(self.sums, arms), anchors).astype(self.sums.dtype, copy=False)
        return replace(self, anchors=anchors, sums=sums, recent=widened(self.recent, arms) if at_site else self.recent)

    def reported(self) -> Self:
        if self.sums.shape[-1] <= ALL_PAIRS_SENT:
            return self._for_report(self.anchors, self.sums, self.rewards, self.restarts)
        return self._for_report(self.named, sums_for(self.anchors, self.sums, self.named), self.rewards, self.restarts)

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """A pair goes out only with both of its arms."""
        both = np.take_along_axis(batching.released, self.anchors, -1)[..., None] & batching.released[..., None, :]
        before = (
            sums_for(earlier.anchors, earlier.sums, self.anchors) * (earlier.restarts == self.restarts)[..., None, None]
        )
        return replace(self, sums=np.where(both[..., None, :], self.sums, before))

    def encoded(self) -> Encoded:
        """Each pair once, and the two variances as their roots."""
        anchors, arms = self.anchors.ravel().tolist(), self.sums.shape[-1]
        slots = [slot for slot, arm in enumerate(anchors) if arm != NO_ARM and arm not in anchors[:slot]]
        against = self.anchors.ravel()[slots]
        values = self.sums.reshape(-1, 4, arms)[slots].swapaxes(0, 1)[:, distinct_pairs(against, arms)]
        values[2:] = np.sqrt(values[2:])
        encoded = {"against": against.tolist(), "rewards": [int(self.rewards.item())], "sums": in_single(values)}
        return encoded | ({"restarts": [int(self.restarts.item())]} if self.restarts.item() else {})

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        slots, against = arms if arms <= ALL_PAIRS_SENT else 2, encoded.get("against", [None])
        pairs = len(against) * arms - len(against) * (len(against) + 1) // 2
        if not (
            encoded.keys() - {"restarts"} == {"against", "rewards", "sums"}
            and len(set(against)) == len(against) <= slots
            and all(arm is not None and arm % 1 == 0 and 0 <= arm < arms for arm in against)
            and are_finite(counts := encoded["rewards"] + encoded.get("restarts", [0]), 2)
            and len(encoded["rewards"]) == 1
            and are_finite(encoded["sums"], 4 * pairs)
            and min(counts + encoded["sums"][:pairs]) >= 0
        ):
            raise InputError(
                f"statistics.evidence takes `against`, at most {slots} different arms by position; `rewards` and "
                "perhaps `restarts`, one count each; and `sums`, four finite numbers for each pair with one of those "
                "arms, no weight being negative"
            )

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        anchors = np.full_like(_first_anchors((len(encoded),), arms, at_site=False), NO_ARM)
        sums, alike = np.zeros((*anchors.shape, 4, arms)), defaultdict(list)
        for row, each in enumerate(encoded):
            alike[tuple(each["against"])].append(row)
        for against, rows in alike.items():
            values = gathered([encoded[row] for row in rows], "sums").reshape(len(rows), 4, -1)
            values[:, 2:] **= 2
            anchors[rows, : len(against)] = against
            sums[rows, : len(against)] = from_distinct_pairs(np.array(against, int), values, arms)
        restarts = np.array([each.get("restarts", [0]) for each in encoded], float)
        return cls._for_report(anchors, sums, gathered(encoded, "rewards"), restarts)


def _first_anchors(rows: tuple[int, ...] | list[int], arms: int, at_site: bool) -> Array:
    """Every arm, or where there are too many, free slots."""
    if arms <= (_ALL_PAIRS_KEPT if at_site else ALL_PAIRS_SENT):
        return np.broadcast_to(np.arange(arms), (*rows, arms)).copy()
    return np.full((*rows, 3 if at_site else 2), NO_ARM)


def _grouped(outcomes: Outcomes, part: slice, taken: Array) -> _Groups:
    _, trials, agents, arms = outcomes.probabilities.shape
    rows = np.arange(trials * agents).reshape(trials, agents)
    keys = ((outcomes.tables[part, None, None] * rows.size + rows) * arms + outcomes.arms[part])[taken]
    rewards, counts = outcomes.rewards[part][taken], np.bincount(keys)
    means = np.bincount(keys, rewards) / np.maximum(counts, 1)
    squares = np.bincount(keys, (rewards - means[keys]) ** 2)
    groups = counts.nonzero()[0][:, None]
    tables, chosen = np.divmod(groups, arms)
    return _Groups(tables % rows.size, chosen, tables, counts[groups] * 1.0, means[groups], squares[groups])


def _groups_of_stretch(outcomes: Outcomes) -> _Groups:
    counts, means, variances = (values.ravel() for values in outcomes.by_arm)
    groups = counts.nonzero()[0][:, None]
    rows, arms = np.divmod(groups, outcomes.probabilities.shape[-1])
    return _Groups(rows, arms, rows, counts[groups], means[groups], counts[groups] * variances[groups])


def _terms(groups: _Groups, others: Array, probabilities: Array, earlier: Array) -> Array:
    """What the groups add to the sums of their arm against each of `others`: (4, groups, others)."""
    arms = probabilities.shape[-1]
    tables, rows = groups.tables * arms, groups.rows * arms
    own, other = probabilities.take(tables + groups.arms), probabilities.take(tables + others)
    history, totals = (part.take(rows + groups.arms) + part.take(rows + others) for part in earlier.swapaxes(0, 1))
    baseline = totals / np.maximum(history, 1e-300)
    either = np.maximum(own + other, _LEAST_OVERLAP)
    overlap = own * other / either
    usable = (overlap >= _LEAST_OVERLAP) & (history > 0) & (others != groups.arms) & (others != NO_ARM)
    scale = usable / (np.maximum(overlap, _FAIR_OVERLAP) * either)  # h / (p_j·p_k)
    excess = groups.means - baseline
    squares = (groups.squares + groups.counts * excess**2) * scale**2 * other
    sums = PairSums(
        weights=groups.counts * scale * overlap,
        differences=groups.counts * excess * scale * other,
        seen=squares * other,
        expected=squares * own,
    )
    return np.array(sums)
