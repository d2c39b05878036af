"""Evidence: how two arms' rewards differed on the decisions where both had a chance. The verdict rests on it.

A bandit moves its traffic while the world moves too, so two lifetime means cover different periods and visitors. Here
each reward is weighted by the probabilities of its own decision, and whatever moves both arms alike cancels out.

Take an outcome with the arm k and the reward r, and another arm j. Let m be each arm's recent mean before it; an arm
without one takes the other's. Then

    o = p_j·p_k / (p_j + p_k)        h = min(1, o / fair)        w = h / (p_j + p_k)        x = h·(r - m_k) / p_k

and the sums of k against j get

    W += w        D += w·(m_k - m_j) + x        V += x²        M += h²·(r - m_j)² / (p_j·p_k)

while those of j against k get the same, but with D reversed. Whatever m is, D's expected step is W's times the true
difference. No third arm's reward enters a pair's sums, so an outlier spoils only its own arm's. `levels` has the sums
that give a single arm's reward.

With `[context]`, a pair's r is the reward less what the visitor's features had predicted of it. That is the same for
every arm, so D keeps its mean however wrong the prediction is, and loses the variance that it explains. This is CUPED,
from "Improving the Sensitivity of Online Controlled Experiments by Utilizing Pre-Experiment Data" by Deng, Xu, Kohavi
and Walker.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import NO_ARM, Array, numbers, ratio, widened
from ..errors import InputError
from ..experiment.spec import Spec
from ..messages.view import LEADING, View
from .levels import Levels, add_to_levels
from .outcomes import Groups, Outcomes
from .pairs import REVERSED, PairSums, distinct_pairs, from_distinct_pairs, sums_against, sums_for
from .statistic import Batching, Encoded, Statistic, are_finite, gathered, in_single

POLICIES = ("thompson", "fixed")
"""Those that gather evidence. The papers' policies give most arms no chance in most decisions."""
ALL_PAIRS_SENT = 6
"""Up to this many arms, a report holds every pair. With more, it holds those with the leader or the control."""
_ALL_PAIRS_KEPT = 20
"""Up to this many, a site keeps every pair. With more, those with the leader, the control or the leader before."""
_LEAST_OVERLAP = 1e-6
_EVEN_OVERLAP = 0.25
"""With a floor that ends, this takes the place of `fair`. Each decision then counts by what it tells, so the noisy ones
that follow a win cannot widen the intervals again."""
_LONGEST_PERIOD = 2048
_LEAST_REMEMBERED = 32
"""After each period, an arm's earlier rewards count half as much in its m, unless they are fewer than this."""
MOSTLY = 0.98
"""With `[context]`, evidence that covers this part of each arm's visitors speaks for all."""
_LARGEST = 1e38


@dataclass(frozen=True)
class Evidence(Statistic):
    name: ClassVar[str] = "evidence"
    needs_probabilities: ClassVar[bool] = True
    shown: ClassVar[bool] = False
    sends_counts: ClassVar[bool] = False
    """Whether a report holds all of `levels`. The reward's counts are in the tally."""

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
    levels: Array
    """As `Levels` says."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.policy_name in POLICIES

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        return (LEADING,) if cls.needed(spec) and len(spec.arms) > ALL_PAIRS_SENT else ()

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: object = None) -> Self:
        *rows, arms = shape
        anchors = _first_anchors(rows, arms, at_site=True)
        sums, recent = np.zeros((*anchors.shape, 4, arms)), np.zeros((*rows, 2, 2, arms))
        named, levels = np.full((*rows, 2), NO_ARM), np.zeros((*rows, len(Levels._fields), arms))
        return cls(anchors, sums, np.zeros((*rows, 1)), np.zeros((*rows, 1)), named, recent, levels)

    @classmethod
    def _for_report(cls, anchors: Array, sums: Array, rewards: Array, restarts: Array, levels: Array) -> Self:
        """In single precision, as it travels: on a server it would otherwise be most of an experiment's memory."""
        nothing = np.zeros((*anchors.shape[:-1], 0))
        sums, levels = (values.clip(-_LARGEST, _LARGEST).astype(np.float32) for values in (sums, levels))
        return cls(anchors.copy(), sums, rewards.copy(), restarts.copy(), nothing, nothing, levels)

    def against(self, arm: Array) -> PairSums:
        """Every arm's sums against each row's `arm`."""
        return PairSums(*np.moveaxis(sums_against(self.anchors, self.sums, arm), -2, 0))

    def only(self, arms: Array) -> Self:
        """With nothing but the marked arms, and the pairs of those. The mask may have one entry for all arms."""
        arms = np.broadcast_to(arms, self.levels[..., 0, :].shape)
        both = np.take_along_axis(arms, self.anchors, -1)[..., None] & arms[..., None, :]
        sums, levels = self.sums * both[..., None, :], self.levels * arms[..., None, :]
        return replace(self, sums=sums, levels=levels, rewards=self.rewards * arms.any(-1, keepdims=True))

    def since(self, restarts: Array) -> Self:
        """With nothing but what has started anew at least so often."""
        return self if (current := self.restarts >= restarts).all() else self.only(current)

    # Learning

    def follow(self, spec: Spec, view: View) -> None:
        """With `[context]`, a floor makes up for nothing that was gathered without one, so that is dropped."""
        if view.agents:
            self.restart(view.restarts)
        if spec.context and min(spec.floor, 1 / len(spec.arms)) >= 2 * fair_overlap(by_visitor=True):
            levels = Levels.of(self.levels)
            fair = np.asarray((levels.weights >= MOSTLY * levels.offered).all(-1, keepdims=True))
            self._become(self.only(fair))
        self.name_anchors(named_leader(view), NO_ARM if spec.control is None else spec.control)

    def restart(self, restarts: Array) -> None:
        if (anew := self.restarts != restarts).any():
            self._become(self.only(~anew))
            self.recent[...] *= ~anew[..., None, None, :]
            self.restarts[...] = restarts

    def _become(self, other: Self) -> None:
        self.sums[...], self.levels[...], self.rewards[...] = other.sums, other.levels, other.rewards

    def name_anchors(self, named: Array, control: int) -> None:
        leader = self.named[..., 0].copy()
        self.named[..., 0], self.named[..., 1] = np.where(named == NO_ARM, leader, named), control
        if self.sums.shape[-1] > _ALL_PAIRS_KEPT:
            before = np.where(self.named[..., 0] == leader, self.anchors[..., 2], leader)
            anchors = np.concatenate([self.named, before[..., None]], axis=-1)
            self.sums[...], self.anchors[...] = sums_for(self.anchors, self.sums, anchors), anchors

    def add(self, outcomes: Outcomes) -> None:
        """A row's outcomes fall into periods that grow in length, and m changes only between two. So m depends on the
        order of the outcomes alone, and not on how many were added at once."""
        if outcomes.steps is not None:  # Under privacy it is made of noisy releases alone.
            return
        probabilities = outcomes.probabilities.reshape(-1, self.sums.shape[-1])
        is_plain = outcomes.is_a_stretch and outcomes.adjustments is None
        if is_plain and (self._room() >= len(outcomes.arms)).all() and not np.isnan(probabilities).any():
            self._add_groups(groups := outcomes.groups_of_stretch(), groups, probabilities, outcomes)
            return
        left, start = outcomes.with_probabilities(), 0
        while start < len(left):
            part = slice(start, start + _LONGEST_PERIOD)
            if left[part].any():
                taken = left[part] & (left[part].cumsum(0) <= self._room())
                plain = outcomes.groups(part, taken)
                adjusted = plain if outcomes.adjustments is None else outcomes.groups(part, taken, adjusted=True)
                self._add_groups(adjusted, plain, probabilities, outcomes)
                left[part] &= ~taken
            waiting = np.flatnonzero(left[part].any((1, 2)))
            start += waiting[0] if len(waiting) else _LONGEST_PERIOD

    def _room(self) -> Array:
        """For how many more outcomes each row's period lasts."""
        counts = np.add.reduce(self.recent[..., 0, :], -1)
        room: Array = np.minimum(np.maximum(np.ceil(2 * counts[..., 0]), 1), _LONGEST_PERIOD) - counts[..., 1]
        return room

    def _add_groups(self, groups: Groups, plain: Groups, probabilities: Array, outcomes: Outcomes) -> None:
        """`plain` has the same groups with their rewards as they came."""
        (slots, _, arms), by_visitor = self.sums.shape[-3:], outcomes.contexts is not None
        fair = _EVEN_OVERLAP if outcomes.floor_ends else fair_overlap(by_visitor)
        sums, recent = self.sums.reshape(-1), self.recent.reshape(-1, 2, 2, arms)
        anchors, fields = self.anchors.reshape(-1, slots)[groups.rows[:, 0]], np.arange(4)[:, None, None] * arms

        def add_at(rows: Array, slot: Array, arm: Array, terms: Array) -> None:
            np.add.at(sums, (((rows * slots + slot) * 4 * arms + arm) + fields).ravel(), terms.ravel())

        # Each group's arm against every anchor; then, where that arm is an anchor, every arm against it.
        terms, everyone = _terms(groups, anchors, probabilities, recent[:, 0], fair), np.arange(arms)
        add_at(groups.rows, np.arange(slots), groups.arms, terms)
        if arms <= _ALL_PAIRS_KEPT:
            own, slot = groups, groups.arms[:, 0]
        else:
            which, slot = np.nonzero(anchors == groups.arms)
            own = Groups(*(values[which] for values in groups))
            terms = _terms(own, everyone, probabilities, recent[:, 0], fair)
        add_at(own.rows, slot[:, None], everyone, REVERSED[..., None] * terms)
        add_to_levels(
            self.levels.reshape(len(recent), -1, arms),
            plain,
            probabilities,
            recent[:, 0],
            fair_overlap(by_visitor),
            by_visitor,
        )
        np.add.at(recent[:, 1, 0], (groups.rows, groups.arms), groups.counts)
        np.add.at(recent[:, 1, 1], (groups.rows, groups.arms), groups.counts * groups.means)
        np.add.at(self.rewards.reshape(-1), groups.rows, groups.counts)
        earlier, current, ended = self.recent[..., 0, :, :], self.recent[..., 1, :, :], self._room() <= 0
        fading = np.where(earlier[ended][:, :1] > _LEAST_REMEMBERED, 0.5, 1.0)
        earlier[ended], current[ended] = earlier[ended] * fading + current[ended], 0.0

    # Merging and reporting

    def merged(self, other: Self) -> Self:
        """In this one's layout. A slot that is free here takes the other's anchor."""
        anchors, shared = self.anchors.copy(), min(self.anchors.shape[-1], other.anchors.shape[-1])
        np.copyto(anchors[..., :shared], other.anchors[..., :shared], where=anchors[..., :shared] == NO_ARM)
        restarts = np.maximum(self.restarts, other.restarts)
        own, theirs = self.since(restarts), other.since(restarts)
        sums = sums_for(own.anchors, own.sums, anchors) + sums_for(theirs.anchors, theirs.sums, anchors)
        rewards, levels = own.rewards + theirs.rewards, own.levels.astype(float) + theirs.levels
        named = self.named.copy()
        if self.sums.shape[-1] > ALL_PAIRS_SENT and named.size:
            np.copyto(named, other.anchors[..., :2], where=named == NO_ARM)
        return type(self)(anchors, sums, rewards, restarts, named, self.recent.copy(), levels)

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
        recent = widened(self.recent, arms) if at_site else self.recent
        return replace(self, anchors=anchors, sums=sums, recent=recent, levels=widened(self.levels, arms))

    def reported(self) -> Self:
        if self.sums.shape[-1] <= ALL_PAIRS_SENT:
            return self._for_report(self.anchors, self.sums, self.rewards, self.restarts, self.levels)
        sums = sums_for(self.anchors, self.sums, self.named)
        named = (self.named[..., None] == np.arange(sums.shape[-1])).any(-2)
        levels = self.levels if self._sends_all_levels else self.levels * named[..., None, :]
        return self._for_report(self.named, sums, self.rewards, self.restarts, levels)

    @property
    def _sends_all_levels(self) -> bool:
        """Otherwise a report holds W, T and V, and only for its anchors."""
        return self.sends_counts or bool(Levels.of(self.levels).offered.any())

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        return self._with_only(batching.released, earlier)

    def _with_only(self, released: Array, earlier: Self) -> Self:
        """A pair goes out only with both of its arms."""
        earlier = earlier.since(self.restarts)
        both = np.take_along_axis(released, self.anchors, -1)[..., None] & released[..., None, :]
        sums = np.where(both[..., None, :], self.sums, sums_for(earlier.anchors, earlier.sums, self.anchors))
        return replace(self, sums=sums, levels=np.where(released[..., None, :], self.levels, earlier.levels))

    def in_batches(self, earlier: Self, least: int) -> Self:
        """`withheld` by its own counts. An arm that has had `least` more outcomes waits for a second such arm, if any
        other has had some, so that their pair can go."""
        counts = Levels.of(self.levels).counts
        news = counts - Levels.of(earlier.since(self.restarts).levels).counts
        ready, quiet = news >= least, news <= 0
        alone = (ready | quiet).all(-1, keepdims=True)
        going = ready.sum(-1, keepdims=True) >= np.where(alone, 1, 2)
        found = self._with_only((ready | quiet) & going, earlier)
        waiting = (counts - Levels.of(found.levels).counts).sum(-1, keepdims=True, dtype=float)
        return replace(found, rewards=np.maximum(self.rewards - waiting, 0.0))

    def encoded(self) -> Encoded:
        """Each pair once, the variances as their roots, and of `levels` the rows that are needed."""
        anchors, arms = self.anchors.ravel().tolist(), self.sums.shape[-1]
        slots = [slot for slot, arm in enumerate(anchors) if arm != NO_ARM and arm not in anchors[:slot]]
        against = self.anchors.ravel()[slots]
        values = self.sums.reshape(-1, 4, arms)[slots].swapaxes(0, 1)[:, distinct_pairs(against, arms)]
        values[2:] = np.sqrt(values[2:])
        levels = self.levels.reshape(-1, arms).astype(float)
        levels[2] = np.sqrt(levels[2])
        levels = levels if self._sends_all_levels else levels[:3, against]
        encoded = {"against": against.tolist(), "rewards": [int(self.rewards.item())], "sums": in_single(values)}
        restarts = {"restarts": numbers(self.restarts.ravel())} if self.restarts.any() else {}
        return encoded | {"levels": in_single(levels)} | restarts

    @classmethod
    def restarts_size(cls, arms: int) -> int:
        return 1

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        slots, against = arms if arms <= ALL_PAIRS_SENT else 2, encoded.get("against", [None])
        pairs = len(against) * arms - len(against) * (len(against) + 1) // 2
        if not (
            encoded.keys() - {"restarts", "levels"} == {"against", "rewards", "sums"}
            and len(set(against)) == len(against) <= slots
            and all(arm is not None and arm % 1 == 0 and 0 <= arm < arms for arm in against)
            and are_finite(counts := encoded["rewards"] + encoded.get("restarts", [0]), 1 + cls.restarts_size(arms))
            and len(encoded["rewards"]) == 1
            and are_finite(encoded["sums"], 4 * pairs)
            and len(levels := encoded.get("levels", [])) in (0, 3 * len(against), 4 * arms, 5 * arms)
            and are_finite(levels, len(levels))
            and min(counts + encoded["sums"][:pairs] + levels[: len(against)] + levels[3 * arms :]) >= 0
        ):
            raise InputError(
                f"statistics.{cls.name} takes `against`, at most {slots} different arms by position; `rewards` and "
                "perhaps `restarts`, one count each; `sums`, four finite numbers for each pair with one of those "
                "arms; and perhaps `levels`, three for each of those or more for every arm; no weight being negative"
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
        levels = np.zeros((len(encoded), len(Levels._fields), arms))
        for own, each in zip(levels, encoded, strict=True):
            if len(given := each.get("levels", [])) > 3 * arms:
                own.flat[: len(given)] = given
            elif given:
                own[:3, np.array(each["against"], int)] = np.reshape(given, (3, -1))
        levels[:, 2] **= 2
        return cls._for_report(anchors, sums, gathered(encoded, "rewards"), restarts, levels)


def _first_anchors(rows: tuple[int, ...] | list[int], arms: int, at_site: bool) -> Array:
    """Every arm, or where there are too many, free slots."""
    if arms <= (_ALL_PAIRS_KEPT if at_site else ALL_PAIRS_SENT):
        return np.broadcast_to(np.arange(arms), (*rows, arms)).copy()
    return np.full((*rows, 3 if at_site else 2), NO_ARM)


def named_leader(view: View) -> Array:
    """Each row's leader, if the view names one."""
    if LEADING not in view.fields:
        return np.array(NO_ARM)
    return np.where(view[LEADING].any(-1), view[LEADING].argmax(-1), NO_ARM)


def fair_overlap(by_visitor: bool) -> float:
    """Decisions with at least this o count alike. The others count less, which keeps h/p within 1/fair. With
    `[context]` that would give some visitors less of a say than others, and so is put off for longer."""
    return 0.0025 if by_visitor else 0.02


def _terms(groups: Groups, others: Array, probabilities: Array, earlier: Array, fair: float) -> Array:
    """What the groups add to the sums of their arm against each of `others`: (4, groups, others)."""
    arms = probabilities.shape[-1]
    tables, rows = groups.tables * arms, groups.rows * arms
    own, other = probabilities.take(tables + groups.arms), probabilities.take(tables + others)
    means = ratio(earlier[:, 1], earlier[:, 0], np.nan)
    own_mean, other_mean = means.take(rows + groups.arms), means.take(rows + others)
    either_mean = np.fmax(own_mean, other_mean)
    own_mean, other_mean = (np.nan_to_num(np.where(m == m, m, either_mean)) for m in (own_mean, other_mean))
    either = np.maximum(own + other, _LEAST_OVERLAP)
    overlap = own * other / either
    usable = (overlap >= _LEAST_OVERLAP) & ~np.isnan(either_mean) & (others != groups.arms) & (others != NO_ARM)
    scale = usable / (np.maximum(overlap, fair) * either)  # h / (p_j·p_k)
    weights, excess = groups.counts * scale * overlap, groups.means - own_mean
    sums = PairSums(
        weights=weights,
        differences=weights * (own_mean - other_mean) + groups.counts * excess * scale * other,
        seen=(groups.squares + groups.counts * excess**2) * (scale * other) ** 2,
        expected=(groups.squares + groups.counts * (groups.means - other_mean) ** 2) * scale**2 * other * own,
    )
    return np.array(sums)
