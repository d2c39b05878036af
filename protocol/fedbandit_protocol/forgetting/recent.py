"""The recent tally: each arm's count and sum of rewards, with older ones weighted less.

With a `half_life` in seconds there is one such sum. With "auto" there is one for each of `HALF_LIVES`, and time is
counted in the rewards of all sites together, so that the same ones serve any rate of traffic; `memories` then weighs
them by their `scores`. No site's wall clock enters: a report says how far its site has aged it, and the server ages it
from there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from ..arrays import Array, ratio, widened
from ..errors import InputError
from ..experiment.spec import Spec
from ..statistics.outcomes import Outcomes
from ..statistics.statistic import (
    Batching,
    Encoded,
    Moment,
    SharedStatistic,
    Sums,
    are_finite,
    gathered,
    in_single,
    to_single,
)

HALF_LIVES = 32.0 * 4.0 ** np.arange(9)
SCORE_HALF_LIVES = np.array([500.0, 12_000.0])
LEVEL_STEPS = (0, 2, 5)
"""A memory may take the level that all arms share from one that is so many places shorter."""
_NOISE_HALF_LIFE, _OFFSET_HALF_LIFE = HALF_LIVES[4], HALF_LIVES[6]
_SCORES = len(SCORE_HALF_LIVES), len(LEVEL_STEPS), len(HALF_LIVES)


class Ladder(NamedTuple):
    """The half-lives of an experiment's sums."""

    memories: Array
    noise: Array
    """One for real rewards, and none for binary ones, whose noise follows from their mean."""
    scores: Array
    offsets: float

    @classmethod
    def of(cls, spec: Spec) -> "Ladder":
        real, seconds = spec.reward.kind == "real", spec.reward.half_life_seconds
        if seconds is None:
            return cls(HALF_LIVES, np.full(int(real), _NOISE_HALF_LIFE), SCORE_HALF_LIVES, _OFFSET_HALF_LIFE)
        return cls(np.array([seconds]), np.full(int(real), 4 * seconds), np.zeros(0), 16 * seconds)


class FadingSums(NamedTuple):
    """The first axes are rows."""

    counts: Array  # (..., memories, arms)
    totals: Array  # (..., memories, arms): Σ r
    freedom: Array  # (..., 0 or 1, arms): the degrees of freedom of `squares`
    squares: Array  # (..., 0 or 1, arms): Σ (r - the arm's mean at that time and site)²
    scores: Array  # (..., 0 or 2, levels, memories): the log probability that each memory gave the next rewards

    def factors(self, ladder: Ladder, elapsed: Array) -> list[Array]:
        """What each array is multiplied by when so much time has passed in each row."""
        memories, noise, scores = (np.exp2(-elapsed[..., None] / each)[..., None] for each in ladder[:3])
        return [memories, memories, noise, noise, scores[..., None]]

    def faded(self, ladder: Ladder, elapsed: Array) -> "FadingSums":
        return FadingSums(*map(np.multiply, self, self.factors(ladder, elapsed)))

    def flat(self) -> Array:
        rows = self.counts.shape[:-2]
        return np.concatenate([values.reshape(*rows, -1) for values in self], axis=-1)

    @classmethod
    def shapes(cls, ladder: Ladder, arms: int) -> list[tuple[int, ...]]:
        memories, noise = (len(ladder.memories), arms), (len(ladder.noise), arms)
        return [memories, memories, noise, noise, (len(ladder.scores), *_SCORES[1:])]

    @classmethod
    def from_flat(cls, ladder: Ladder, arms: int, values: Array) -> "FadingSums":
        shapes = cls.shapes(ladder, arms)
        parts = np.split(values, np.cumsum([np.prod(shape) for shape in shapes[:-1]]), axis=-1)
        return cls(*(part.reshape(*values.shape[:-1], *shape) for part, shape in zip(parts, shapes, strict=True)))


@dataclass(frozen=True)
class Recent(SharedStatistic):
    name: ClassVar[str] = "recent"
    shown: ClassVar[bool] = False

    counts: Array
    totals: Array
    freedom: Array
    squares: Array
    scores: Array
    """These five are those of `FadingSums`."""
    offsets: Array
    """How far each arm's rewards at this site lie from all sites', (..., arms). Views are of the rewards less these, so
    that it matters little which sites have lately chosen an arm."""
    aged: Array
    """By how much it has been faded in all, (..., 1)."""
    shift: Array
    """With "auto", `aged` plus this is the site's estimate of all sites' rewards so far, (..., 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.reward.half_life is not None

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: Literal["C", "F"] = "C") -> Self:
        shapes = [*FadingSums.shapes(Ladder.of(spec), len(spec.arms)), (len(spec.arms),), (1,), (1,)]
        return cls(*(np.zeros((*rows, *shape), order=order) for shape in shapes))

    @property
    def sums(self) -> FadingSums:
        return FadingSums(self.counts, self.totals, self.freedom, self.squares, self.scores)

    def add(self, outcomes: Outcomes) -> None:
        """A site takes them from its tally instead, a stretch at a time, as it must first score its memories."""

    def fade(self, spec: Spec, elapsed: Array) -> None:
        for values, factor in zip(self.sums, self.sums.factors(Ladder.of(spec), elapsed), strict=True):
            values *= factor
        self.aged[..., 0] += elapsed

    def merged(self, other: Self) -> Self:
        """Both are taken to be of one moment."""
        own, others = self.counts[..., -1, :], other.counts[..., -1, :]
        offsets = ratio(own * self.offsets + others * other.offsets, own + others)
        later = self.aged + self.shift > other.aged + other.shift
        clocks = np.where(later, self.aged, other.aged), np.where(later, self.shift, other.shift)
        return type(self)(*[*map(np.add, self.sums, other.sums), offsets, *clocks])

    def fits(self, spec: Spec) -> bool:
        return bool(self.counts.shape[-2] == len(Ladder.of(spec).memories))

    def widened(self, arms: int) -> Self:
        names = ("counts", "totals", "freedom", "squares", "offsets")
        return replace(self, **{name: widened(getattr(self, name), arms) for name in names})

    def reported(self) -> Self:
        return replace(self.map(to_single), aged=self.aged.copy(), shift=self.shift.copy())

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """The scores mix all arms' rewards, so they go out only with all of them."""
        before = earlier.sums.faded(Ladder.of(batching.spec), np.maximum(self.aged - earlier.aged, 0.0)[..., 0])
        masks = [batching.released[..., None, :]] * 4 + [np.expand_dims(batching.released.all(-1), (-1, -2, -3))]
        sums = (to_single(np.where(*choice)) for choice in zip(masks, self.sums, before, strict=True))
        return type(self)(*[*sums, np.where(batching.released, self.offsets, earlier.offsets), self.aged, self.shift])

    def encoded(self) -> Encoded:
        clock = [self.aged.item(), self.shift.item()]
        offsets = {"offsets": in_single(self.offsets)} if self.offsets.any() else {}
        return {"memories": [self.counts.shape[-2]], "clock": clock, "sums": in_single(self.sums.flat())} | offsets

    @classmethod
    def is_current(cls, spec: Spec, encoded: Encoded) -> bool:
        return encoded.get("memories") == [len(Ladder.of(spec).memories)]

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        ladder = Ladder.of(spec)
        size = sum(int(np.prod(shape)) for shape in FadingSums.shapes(ladder, arms))
        fine = encoded.keys() - {"offsets"} == {"memories", "clock", "sums"} and are_finite(encoded["clock"], 2)
        if fine and are_finite(encoded["sums"], size) and are_finite(encoded.get("offsets", [0] * arms), arms):
            sums = FadingSums.from_flat(ladder, arms, np.array(encoded["sums"]))
            if all((values >= 0).all() for values in (sums.counts, sums.freedom, sums.squares)):
                return
        raise InputError(
            f"statistics.recent takes `memories`; `clock`, two numbers; `sums`, {size} finite numbers, no count or "
            "square being negative; and perhaps `offsets`, one for each arm"
        )

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        sums, clocks = (
            FadingSums.from_flat(Ladder.of(spec), arms, gathered(encoded, "sums")),
            gathered(encoded, "clock"),
        )
        offsets = np.array([each.get("offsets", [0] * arms) for each in encoded], float)
        return cls(*map(np.copy, (*sums, offsets, clocks[:, :1], clocks[:, 1:])))

    # All sites together

    def arrive(self, now: Moment) -> None:
        """A site's estimate may lie ahead of the truth."""
        np.minimum(self.shift, np.asarray(now.rewards)[..., None, None] - self.aged, out=self.shift)

    def summed(self, spec: Spec, now: Moment, reported_at: Array, weights: Array) -> Sums:
        ladder = Ladder.of(spec)
        if spec.reward.half_life == "auto":
            ages = np.asarray(now.rewards)[..., None] - (self.aged + self.shift)[..., 0]
        else:
            ages = now.seconds - reported_at
        ages, agents = np.maximum(ages, 0.0), reported_at.ndim - 1
        sums = self.sums._replace(totals=self.totals - self.counts * self.offsets[..., None, :]).faded(ladder, ages)
        weights = weights * np.exp2(-ages / ladder.offsets)[..., None] * self.counts[..., -1, :].any(-1, keepdims=True)
        terms = sums._asdict() | {"weights": weights, "offsets": weights * self.offsets}
        return {name: values.sum(agents) for name, values in terms.items()}

    @classmethod
    def faded(cls, spec: Spec, sums: Sums, since: Moment, now: Moment) -> Sums:
        elapsed = now.rewards - since.rewards if spec.reward.half_life == "auto" else now.seconds - since.seconds
        ladder, elapsed = Ladder.of(spec), np.maximum(np.asarray(elapsed), 0.0)
        weighted = {name: sums[name] * np.exp2(-elapsed / ladder.offsets) for name in ("weights", "offsets")}
        return FadingSums(*map(sums.__getitem__, FadingSums._fields)).faded(ladder, elapsed)._asdict() | weighted

    @classmethod
    def for_view(cls, spec: Spec, sums: Sums, now: Moment) -> dict[str, Array]:
        """`totals` are those of a site whose offsets are the objective's mean of all sites'."""
        offsets, pooled = (
            ratio(sums["offsets"], sums["weights"]),
            FadingSums(*map(sums.__getitem__, FadingSums._fields)),
        )
        pooled = pooled._replace(totals=pooled.totals + pooled.counts * offsets[..., None, :])
        clock = np.asarray(now.rewards, float)[..., None]
        return {"sums": to_single(pooled.flat()), "offsets": to_single(offsets), "rewards": clock}


def pooled_recent(spec: Spec, shared: Mapping[str, Array]) -> tuple[FadingSums, Array] | None:
    """A view's sums and offsets, or None if the view is from before the spec's `half_life`."""
    ladder, arms = Ladder.of(spec), shared["offsets"].shape[-1]
    if shared["sums"].shape[-1] != sum(np.prod(shape) for shape in FadingSums.shapes(ladder, arms)):
        return None
    *per_arm, scores = FadingSums.from_flat(ladder, arms, shared["sums"])
    per_arm = [widened(values, len(spec.arms)) for values in (*per_arm, shared["offsets"])]
    return FadingSums(*per_arm[:4], scores), per_arm[4]  # type: ignore[call-arg]
