"""The verdict's warnings: what it assumes or leaves out, and what looks wrong with the rewards."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import NO_ARM, ratio
from ..errors import shown
from ..statistics.evidence import Evidence
from .advice import Advice
from .comparisons import Comparer
from .recent import RecentEstimates
from .standing import Standing, best_among
from .suspects import suspect
from .wording import marked, some_sites

_FAR = 30
"""An arm has an outlier if a few of its rewards make their root mean square this many times the other arms'."""
_ALL_ONES = 5


def warnings_of(
    comparer: Comparer, standing: Standing, sites: Sequence[str], advice: Advice, recent: RecentEstimates | None
) -> Iterator[str]:
    leader = int(standing.leader)
    if standing.won and recent:
        yield from _recently_overtaken(comparer, leader, recent)
    yield from _guardrails(comparer, advice)
    if comparer.view["counts"].any():
        yield from _only_successes(comparer)
        yield from _outliers(comparer, sites, advice)
        yield from _out_of_line(comparer, leader, sites, advice)
        if comparer.spec.objective == "pooled" and leader != NO_ARM:
            yield from _disagreement(comparer, leader)
        yield from _missing_evidence(comparer, sites)


def _recently_overtaken(comparer: Comparer, winner: int, recent: RecentEstimates) -> Iterator[str]:
    """Traffic follows a change long before the evidence is sure of it."""
    spec, (estimates, counts) = comparer.spec, recent
    ahead = comparer.eligible & (counts > counts[winner]) & (spec.reward.sign * (estimates - estimates[winner]) > 0)
    if (rival := int(best_among(spec, estimates, ahead))) != NO_ARM:
        yield (
            f"Lately {spec.arms[rival]!r} has done better than {spec.arms[winner]!r} "
            f"({spec.reward.text(estimates[rival])} against {spec.reward.text(estimates[winner])}), and has had more "
            "traffic. The win rests on earlier decisions, and may soon be withdrawn, so do not finish yet."
        )


def _guardrails(comparer: Comparer, advice: Advice) -> Iterator[str]:
    spec = comparer.spec
    for name, breach in comparer.guardrails.breaches.items():
        breached = breach.sure
        past = f"surely past the limit of {shown(name)} ({spec.metrics[name].text(spec.metrics[name].limit or 0)})"
        if (playing := breached & spec.in_play).any():
            why = " It is paused once another arm surely does better in the same decisions." * advice.live
            why += _only_failures(comparer, name)
            yield f"In play, but {past}, and so unable to win: {marked(spec.arms, playing)}.{why}"


def _only_failures(comparer: Comparer, name: str) -> str:
    metric, (counts, means, _) = comparer.spec.metrics[name], comparer.guardrails.tallies[name]
    all_ones = metric.kind == "binary" and metric.default is None and (means[counts > 0] == 1).all()
    return " Every value so far is 1: if you send only those, the metric needs `default = 0`." * bool(all_ones)


def _out_of_line(comparer: Comparer, leader: int, sites: Sequence[str], advice: Advice) -> Iterator[str]:
    if found := suspect(comparer, leader):
        arms, site = comparer.spec.arms, sites[found.site]
        yield (
            f"The site {shown(site)} is far out of line, and the lead of {arms[found.leader]!r} rests on it: there its "
            f"reward less that of {arms[found.rival]!r} is {found.own:+.3g}, and at other sites about "
            f"{found.usual:+.3g}." + advice.revise("If that report is false, leave it out", "--remove-agent", site)
        )


def _only_successes(comparer: Comparer) -> Iterator[str]:
    spec, (counts, means, _) = comparer.spec, comparer.reports.tally
    unanswered = comparer.reports.decisions.sum() - counts.sum()
    possible = spec.reward.kind == "binary" and spec.default_reward is None and spec.sync.mode == "live"
    if possible and counts.sum() >= _ALL_ONES and unanswered > 0 and (means[counts > 0] == 1).all():
        yield (
            f"Every reward so far is 1, and {unanswered:,.0f} decisions have had none, which count for nothing. If you "
            "send only the successes, start a new experiment with [reward] default = 0."
        )


def _outliers(comparer: Comparer, sites: Sequence[str], advice: Advice) -> Iterator[str]:
    spec, (counts, means, variances), rewarded = comparer.spec, comparer.reports.tally, comparer.view["counts"] > 0
    if spec.reward.kind == "binary" or spec.privacy or rewarded.sum() < 2:
        return
    totals = np.einsum("sa,sa->a", counts, variances) + np.einsum("sa,sa,sa->a", counts, means, means)
    sizes = np.sqrt(ratio(totals, comparer.view["counts"]))
    usual = np.sort(sizes[rewarded])[(rewarded.sum() - 1) // 2]
    few = (2 * comparer.view["pooled_means"] ** 2 <= sizes**2) | (comparer.view["counts"] < 2)
    if usual == 0 or not (far := few & (sizes > _FAR * usual)).any():
        return
    arm = int(np.where(far, sizes, 0.0).argmax())
    squares = variances[:, arm] + means[:, arm] ** 2
    site = int((counts[:, arm] * squares).argmax())
    # Among rewards of one sign, the largest is at least Σr²/Σr; among others, it is at least their root mean square.
    outlier = squares[site] / means[site, arm] if means[site, arm] else np.inf
    if abs(outlier) > 1.01 * np.sqrt(counts[site, arm] * squares[site]):
        outlier = np.copysign(np.sqrt(squares[site]), means[site, arm])
    retire = (
        advice.revise("Retiring the arm frees the others of it", "--retire-arm", spec.arms[arm])
        if spec.in_play[arm]
        else ""
    )
    yield (
        f"{spec.arms[arm]!r} has an outlier: a reward of about {outlier:.2g} at {shown(sites[site])}, where rewards "
        f"are usually about {usual:.3g} in size.{retire} To keep such rewards in bounds, start a new experiment with "
        f"[reward] {'max' if outlier > 0 else 'min'} and clip = true."
    )


def _disagreement(comparer: Comparer, leader: int) -> Iterator[str]:
    # An uneven mix of sites can move a pooled mean by about twice the spread between them.
    spec, spreads, estimates = comparer.spec, comparer.view["spreads"], comparer.view["estimates"]
    doubtful = spec.in_play & (np.abs(estimates - estimates[leader]) < 2 * (spreads + spreads[leader]))
    doubtful[leader] = False
    if doubtful.any():
        yield (
            f"Sites disagree about the same arm (by about {max(spreads[doubtful].max(), spreads[leader]):.2g}) enough "
            f'to change the order of {spec.arms[leader]!r} and {marked(spec.arms, doubtful)}. The objective "pooled" '
            "assumes that they agree, and may favour an arm only for where it was chosen. Start a new experiment with "
            'objective = "traffic" or "sites".'
        )


def _missing_evidence(comparer: Comparer, sites: Sequence[str]) -> Iterator[str]:
    spec, rewards = comparer.spec, comparer.reports.tally.counts.sum(-1)
    if comparer.evidence is None:
        if not Evidence.needed(spec):
            why = f"The policy {shown(spec.policy_name)} gathers no evidence against that; thompson and fixed do."
        elif any(each.rewards.any() for each in comparer.reports.statistics.values() if isinstance(each, Evidence)):
            why = "No site has all the arms, so they cannot be compared within the same decisions."
        else:
            why = "No report carries evidence against that, as a plain tally has none."
        yield (
            "This verdict compares lifetime means, so it assumes constant means: a trend, an outage or a change in the "
            f"mix of visitors can make it name a false winner. {why}"
        )
        return
    if spec.context:  # Its evidence comes in batches, and so lags.
        return
    if (silent := (rewards > 0) & ~comparer.judging[:, 0]).any():
        yield (f"{some_sites(sites, silent, ('sends', 'send'))} no evidence, and the verdict leaves such rewards out.")
    rewards = rewards * comparer.judging[:, 0]
    covered = np.minimum(comparer.evidence.rewards[:, 0], rewards).sum()
    if covered < rewards.sum() and not comparer.restarts.number:
        yield (
            f"The verdict covers the latest {covered:,.0f} of {rewards.sum():,.0f} rewards. The earlier ones are from "
            "before their agents were upgraded."
        )
