"""With `half_life`: a site's side of the recent tally. It ages it, adds to it, and scores and joins its memories."""

from dataclasses import dataclass, replace
from types import EllipsisType
from typing import ClassVar, Literal, NamedTuple, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.forgetting.memories import Memories
from fedbandit_protocol.forgetting.recent import FadingSums, Ladder, Recent, pooled_recent
from fedbandit_protocol.statistics.tally import Tally

from ..site_statistic import SiteStatistic, Step
from ..situation import Situation
from .noise import NeighbourNoise

_SURPRISE = 2.2
"""In standard errors, of an arm's rewards since the last report against what was expected of them then."""
_BEYOND_CHANCE = 4.0
"""A squared difference counts as real by as much as it exceeds so many times its variance."""
_TINY = 1e-30
_FIRST_CLOCKS = {"time": np.nan, "view_aged": 0.0, "view_rewards": np.nan, "own_rewards": 0.0, "pace": 1.0}


class _Others(NamedTuple):
    """The other sites' part of a view, and how far this site's rewards lie from the view's."""

    sums: FadingSums
    offsets: Array


@dataclass(frozen=True)
class Forgetting(SiteStatistic):
    """What a site remembers between two steps. Arrays are (..., arms), and those from `time` on (..., 1)."""

    name: ClassVar[str] = "forgetting"
    rests_on: ClassVar[tuple[str, ...]] = (Recent.name,)

    tallied_counts: Array
    tallied_means: Array
    tallied_variances: Array
    """The tally as it was at the last step."""
    previous_counts: Array
    previous_means: Array
    """Each arm's rewards in the last step in which it had any."""
    residual_counts: Array
    residual_sums: Array
    """The fading count and sum of residuals: how far each reward here lay from all sites' recent mean."""
    unreported_counts: Array
    unreported_sums: Array
    """The count and sum of the rewards since the last report."""
    expected_counts: Array
    expected_means: Array
    """What the memories expected of each arm at the last report, and how many rewards that rested on."""
    time: Array
    """When the last step was."""
    view_aged: Array
    """The `Recent.aged` that the last view is of."""
    view_rewards: Array
    """All sites' rewards in the last view."""
    own_rewards: Array
    """This site's rewards when the last view came."""
    pace: Array
    """How many rewards all sites have for each of this site's."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Recent.needed(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: Literal["C", "F"] = "C") -> Self:
        clocks = {name: np.full((*rows, 1), first) for name, first in _FIRST_CLOCKS.items()}
        return replace(super().start(spec, rows, order), **clocks)

    def widened(self, arms: int) -> Self:
        return replace(super().widened(arms), **{name: getattr(self, name) for name in _FIRST_CLOCKS})

    def going_on_from(self, spec: Spec, reported: Tally) -> Self:
        counts, means, variances = reported
        return replace(self, tallied_counts=counts, tallied_means=means, tallied_variances=variances)

    def advance(self, step: Step) -> None:
        s, spec, recent = step.situation, step.situation.spec, cast(Recent, step.statistics[Recent.name])
        tally, seconds = cast(Tally, step.statistics[Tally.name]), spec.reward.half_life_seconds
        neighbours = cast(NeighbourNoise | None, step.statistics.get(NeighbourNoise.name))
        if s.memories is None:  # as after a view
            self._take_view(s, recent, tally)
            s.memories = self._memories(s, recent, tally, neighbours)
        new = tally.merged(Tally(-self.tallied_counts, self.tallied_means, self.tallied_variances))
        elapsed = (
            new.counts.sum(-1) * self.pace[..., 0] if seconds is None else np.fmax(step.now - self.time[..., 0], 0)
        )
        self.time[...] = step.now
        if not (elapsed.any() or new.counts.any()):
            return
        self.tallied_counts[...], self.tallied_means[...], self.tallied_variances[...] = tally
        if seconds and Linear.name in step.statistics:
            cast(Linear, step.statistics[Linear.name]).fade(seconds, elapsed)
        self._note_unreported(s, new)
        self._fit_offsets(s, recent, new, elapsed)
        self._add_to(recent, s, new, elapsed, neighbours)
        s.memories = self._memories(s, recent, tally, neighbours)

    # The clock of "auto"

    def _take_view(self, s: Situation, recent: Recent, tally: Tally) -> None:
        """Set the clock by the view. If the server has aged the report further than the site had, so does the site."""
        sent, shared = cast(Recent | None, s.shared_sent.get(Recent.name)), s.view.statistics.get(Recent.name)
        if sent is None or shared is None:
            return
        if s.spec.reward.half_life != "auto":
            self.view_aged[...] = sent.aged
            return
        rewards, own = shared["rewards"], tally.counts.sum(-1, keepdims=True)
        fresh = (rewards != self.view_rewards) | (sent.aged > self.view_aged)
        behind = np.maximum(rewards - sent.aged - sent.shift, 0.0) * fresh
        recent.fade(s.spec, behind[..., 0])
        np.copyto(self.view_aged, sent.aged + behind, where=fresh)
        np.copyto(recent.shift, rewards - self.view_aged, where=fresh)
        # The old pace counts as much as a hundred rewards of this site's.
        pace = (rewards - self.view_rewards + 100 * self.pace) / (np.maximum(own - self.own_rewards, 0.0) + 100)
        np.copyto(self.pace, np.where(pace == pace, pace, s.agents).clip(1, 2 * s.agents), where=fresh)
        np.copyto(self.own_rewards, own, where=fresh)
        self.view_rewards[...] = rewards

    # New rewards

    def _add_to(
        self, recent: Recent, s: Situation, new: Tally, elapsed: Array, neighbours: NeighbourNoise | None
    ) -> None:
        """New rewards are taken as spread evenly over the time: with x = ln 2·time/half-life, (1 - e⁻ˣ)/x is left."""
        assert s.memories
        spec, ladder = s.spec, Ladder.of(s.spec)

        def left(half_lives: Array) -> Array:
            x = np.maximum(np.log(2) * elapsed[..., None, None] / half_lives[:, None], 1e-12)
            return np.asarray(-np.expm1(-x) / x)

        # Under `personal` a site has only its own scores, which must then last as many of its own rewards.
        personal, scores = spec.objective == "personal", recent.scores.copy("K")
        recent.fade(spec, elapsed)
        if ladder.scores.size:
            if personal:
                recent.scores[...] = scores * np.exp2(-new.counts.sum(-1)[..., None] / ladder.scores)[..., None, None]
            means = new.means - (0.0 if personal else _offsets(s))
            recent.scores[...] += s.memories.scores(spec, new.counts, means)[..., None, :, :]
        counts = new.counts[..., None, :] * left(ladder.memories)
        recent.counts[...] += counts
        recent.totals[...] += counts * new.means[..., None, :]
        if ladder.noise.size:
            freedom, squares = self._noise_about_means(new)
            if neighbours:
                freedom, squares = neighbours.take(new.counts, freedom, squares)
            recent.freedom[...] += freedom[..., None, :] * left(ladder.noise)
            recent.squares[...] += squares[..., None, :] * left(ladder.noise)

    def _noise_about_means(self, new: Tally) -> tuple[Array, Array]:
        """The degrees of freedom and the squares within this step's rewards, and between them and the arm's previous
        ones. A break adds much to those, so they serve only for rewards out of order, where `NeighbourNoise` cannot."""
        counts, means = self.previous_counts, self.previous_means
        between = ratio(counts * new.counts, counts + new.counts)
        freedom = np.maximum(new.counts - 1, 0.0) + (between > 0)
        squares = new.counts * new.variances * (new.counts > 1) + between * (new.means - means) ** 2
        np.copyto(counts, new.counts, where=new.counts > 0)
        np.copyto(means, new.means, where=new.counts > 0)
        return freedom, squares

    def _fit_offsets(self, s: Situation, recent: Recent, new: Tally, elapsed: Array) -> None:
        """offset = level + (the arm's mean residual - level)·τ²/(τ² + σ²/n). The level is that of all the site's
        residuals, as far as it is beyond chance. Whatever all sites' residuals share, the server takes out again."""
        assert s.memories
        if s.spec.objective == "pooled" or (others := s.per_view(_others)) is None or s.agents == 1:
            return
        counts, sums = self.residual_counts, self.residual_sums
        noise, known = s.memories.noise[..., 0, :], others.sums.counts > 1
        weights = s.memories.weights * known
        theirs = ratio((weights * ratio(others.sums.totals, others.sums.counts)).sum(-2), weights.sum(-2), np.nan)
        # A change in the world is no offset, so a site that knows its own takes no large step from it.
        reach = 8 * np.sqrt(noise) * (1 + 1000 / (counts.sum(-1, keepdims=True) + 1))
        residuals = recent.offsets + np.clip(new.means - theirs - recent.offsets, -reach, reach)
        left = np.exp2(-elapsed / Ladder.of(s.spec).offsets)[..., None]
        counts[...] = counts * left + new.counts * ~np.isnan(theirs)
        sums[...] = sums * left + new.counts * np.nan_to_num(residuals)
        total = counts.sum(-1, keepdims=True) + _TINY
        level, error = sums.sum(-1, keepdims=True) / total, (noise * counts).sum(-1, keepdims=True) / total**2
        level *= np.maximum(1 - _BEYOND_CHANCE * error / (level**2 + _TINY), 0.0)
        spreads = s.view["spreads"] ** 2
        recent.offsets[...] = level + (sums - counts * level) * spreads / (spreads * counts + noise)

    # Surprises

    def _note_unreported(self, s: Situation, new: Tally) -> None:
        assert s.memories
        if (first := ~self.unreported_counts.any(-1, keepdims=True)).any():
            counts, means = s.memories.mixed()
            means = means + (0.0 if s.spec.objective == "personal" else _offsets(s))
            np.copyto(self.expected_counts, counts, where=first)
            np.copyto(self.expected_means, means, where=first)
        self.unreported_counts[...] += new.counts
        self.unreported_sums[...] += new.counts * new.means

    def note_report(self, rows: Array | EllipsisType) -> None:
        self.unreported_counts[rows] = self.unreported_sums[rows] = 0.0

    def surprised(self, s: Situation) -> Array:
        """A mask of the rows where an arm's unreported rewards are far from what was expected."""
        counts, known, expected = self.unreported_counts, self.expected_counts, self.expected_means
        if s.memories is None or s.spec.context:
            return np.zeros(counts.shape[:-1], bool)
        means = ratio(self.unreported_sums, counts)
        if s.spec.reward.kind == "binary":  # the deviance, as one rare reward is no surprise
            x, q = means.clip(1e-6, 1 - 1e-6), expected.clip(1e-3, 1 - 1e-3)
            squares = 2 * (x * np.log(x / q) + (1 - x) * np.log((1 - x) / (1 - q)))
        else:
            squares = (means - expected) ** 2 / s.memories.noise[..., 0, :]
        return np.asarray((counts * squares > _SURPRISE**2 * (1 + counts / np.maximum(known, 1.0))).any(-1))

    # All sites together

    def _memories(self, s: Situation, recent: Recent, tally: Tally, neighbours: NeighbourNoise | None) -> Memories:
        spec, sums = s.spec, neighbours.with_last_rewards(recent.sums) if neighbours else recent.sums
        lifetime = ratio((tally.counts * tally.means).sum(-1, keepdims=True), tally.counts.sum(-1, keepdims=True))
        if (others := s.per_view(_others)) is None:
            return Memories.of(spec, sums, lifetime)
        own = sums._replace(totals=sums.totals - sums.counts * others.offsets[..., None, :])
        theirs = others.sums.faded(Ladder.of(spec), np.maximum(recent.aged - self.view_aged, 0.0)[..., 0])
        joined = FadingSums(*map(np.add, theirs, own))
        if spec.objective != "personal":
            return Memories.of(spec, joined, lifetime)
        return _at_this_site(Memories.of(spec, joined._replace(scores=sums.scores), lifetime), sums, others.offsets, s)


def _offsets(s: Situation) -> Array | float:
    others = s.per_view(_others)
    return 0.0 if others is None else others.offsets


def _others(s: Situation) -> _Others | None:
    sent, shared = cast(Recent | None, s.shared_sent.get(Recent.name)), s.view.statistics.get(Recent.name)
    if sent is None or shared is None or (pooled := pooled_recent(s.spec, shared)) is None:
        return None
    (viewed, common), auto = pooled, s.spec.reward.half_life == "auto"
    offsets, age = sent.offsets - common, np.maximum(shared["rewards"] - sent.aged - sent.shift, 0.0) * auto
    own = sent.sums._replace(totals=sent.totals - sent.counts * offsets[..., None, :])
    order: Literal["C", "F"] = "F" if s.tally.counts.flags.f_contiguous else "C"
    sums = FadingSums(
        *(
            np.subtract(*pair, order=order)
            for pair in zip(viewed, own.faded(Ladder.of(s.spec), age[..., 0]), strict=True)
        )
    )
    present = sums.counts > 1e-5 * viewed.counts  # less is what rounding leaves of this site's own
    kept = [sums.counts * present, sums.totals * present, np.maximum(sums.freedom, 0), np.maximum(sums.squares, 0)]
    return _Others(FadingSums(*kept, scores=sums.scores), offsets)  # type: ignore[misc]


def _at_this_site(everyone: Memories, own: FadingSums, offsets: Array, s: Situation) -> Memories:
    """The site's own recent means, shrunk toward all sites' by the factor σ²/n over τ² + σ²/n."""
    usual, error = everyone.means + offsets[..., None, :], everyone.noise / np.maximum(own.counts, 1e-9)
    away = ratio(own.totals, own.counts) - usual
    spread = np.maximum(s.view["spreads"][..., None, :] ** 2, away**2 - _BEYOND_CHANCE * error)
    shrink = error / (spread + error)
    counts = everyone.noise / (shrink * spread + shrink**2 * everyone.noise / everyone.counts)
    return everyone._replace(counts=np.clip(counts, everyone.prior, everyone.counts), means=usual + (1 - shrink) * away)
