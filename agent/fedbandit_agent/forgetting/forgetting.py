"""One step of following the world: from what is new to the memories that the policy is shown."""

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.statistics.offsets import Offsets
from fedbandit_protocol.statistics.tally import Tally

from ..memories import Expected, Memories, Sums
from ..privacy.batches import Batches
from ..site_statistic import Step
from ..situation import Situation
from .growth import Growth, News, lifetime_model
from .ladder import Ladder
from .level import SiteLevel
from .noise import NeighbourNoise
from .outages import Outages, usual_shortfall
from .surprises import Surprises


def follow_the_world(step: Step) -> Memories:
    """Let the site's statistics act on what is new, and give the memories as they then are."""
    s, ladder, level = step.situation, step.of(Ladder), step.of(SiteLevel)
    own, has_heard_of_peers = _visible_tally(step), bool(step.of(Growth).peers.any())
    tally = own.merged(s.peers) if s.peers else own
    news, noise = _news_and_noise(step, own, tally)
    memories = s.memories or _memories(step, tally, noise)
    if news.own.counts.any():
        _look_at_own_rewards(step, news.own, memories.mixed())
    if news.peers and news.peers.counts.any():
        _look_at_peers_rewards(step, news.peers, memories.mixed(), has_heard_of_peers)

    here = shared = news.own.less(level.level)
    if Offsets.needed(s.spec):
        shared = level.take_off(news.own, own.counts, step.of(Outages).down)
        step.of(Offsets).totals[...] = level.taken_off
    if news.peers:
        offsets = level.offsets(step.of(Outages).down) if Offsets.needed(s.spec) else level.level
        here, shared = here.plus(news.peers.less(level.level)), shared.plus(news.peers.less(offsets))
        news = News(news.own.plus(news.peers), news.others)
    if s.spec.objective != "pooled":
        level.learn(
            news, None if s.spec.context else _against_estimates(s, tally), memories.noise[..., 0, :], s.view["spreads"]
        )
    ladder.learn(s.spec, News(shared, news.others), here, memories, step.now)
    ladder.scores[...] *= ~level.is_settling[..., None, None]
    return _memories(step, tally, noise)


def _visible_tally(step: Step) -> Tally:
    """Under privacy, nothing here may depend on a reward that has not been released."""
    spec = step.situation.spec
    return step.of(Batches).released_tally(spec) if spec.privacy else step.of(Tally)


def _news_and_noise(step: Step, own: Tally, tally: Tally) -> tuple[News, Array | None]:
    """`tally` is the whole site's. The noise is None for plain binary rewards, where it follows from the rate."""
    s, growth = step.situation, step.of(Growth)
    if s.spec.context:
        model = lifetime_model(s)
        return growth.take_residuals(s, model), np.broadcast_to(model.noise, tally.counts.shape)
    news = growth.take_rewards(s, own)
    if NeighbourNoise.needed(s.spec):
        return news, step.of(NeighbourNoise).variances(s.spec, own, s.noise(tally))
    return news, s.noise(tally) if s.spec.privacy else None


def _against_estimates(s: Situation, tally: Tally) -> Sums:
    """All the site's rewards so far, less what the server expects of their arms."""
    counts = tally.counts * (s.view["counts"] > 0)
    return Sums(counts, counts * (tally.means - s.spec.reward.sign * np.nan_to_num(s.view["estimates"])))


def _look_at_own_rewards(step: Step, new: Sums, expected: Expected) -> None:
    spec, level, outages = step.situation.spec, step.of(SiteLevel), step.of(Outages)
    if Surprises.needed(spec):
        usual = np.where(outages.down, outages.sums.means, expected.means + level.level + level.arm_offsets)
        step.of(Surprises).learn(new, expected._replace(means=usual))
    outages.learn(new, expected.plus(level.level), spec.reward.sign, usual_shortfall(step.situation.view))


def _look_at_peers_rewards(step: Step, new: Sums, expected: Expected, are_recent: bool) -> None:
    """The first that an agent hears of are its site's whole past. They show no outage, but they give its level."""
    s, level = step.situation, step.of(SiteLevel)
    if are_recent:
        step.of(Outages).learn(new, expected.plus(level.level), s.spec.reward.sign, usual_shortfall(s.view))
    elif not level.comparisons.any():
        for kept, values in zip(level, level.going_on_from(s.spec, {Tally.name: s.sent, **s.shared_sent}), strict=True):
            kept[...] = values


def _memories(step: Step, tally: Tally, noise: Array | None) -> Memories:
    s, ladder = step.situation, step.of(Ladder)
    usual = ratio(over_arms(tally.counts * tally.means), over_arms(tally.counts)) - step.of(SiteLevel).level
    memories = Memories.of(s.spec, ladder.sums, ladder.scores, noise, usual)
    return memories.at_this_site(ladder.own, s.view["spreads"]) if s.spec.objective == "personal" else memories
