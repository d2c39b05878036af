"""Finding one site whose report is far out of line with the others', and on which the leader rests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import NO_ARM, Array, ratio
from .comparisons import Comparer
from .standing import best_among

_FEWEST_OTHERS = 2
_FAR = 6.0
"""In deviations: those between the other sites, with the noise of this site's figure and of theirs."""
_RIVALS = 5
_MAD_TO_DEVIATION = 1.4826


class Suspect(NamedTuple):
    site: int
    leader: int
    rival: int
    own: float
    """The leader's reward less the rival's at that site."""
    usual: float
    """The same, as the median of the other sites."""


class _BySite(NamedTuple):
    """Of the leader less a rival, larger being better."""

    weights: Array
    differences: Array
    variances: Array


def suspect(comparer: Comparer, leader: int) -> Suspect | None:
    """Agents follow the means and the verdict the evidence, so either may have been turned."""
    spec, view = comparer.spec, comparer.view
    if spec.objective == "personal" or len(comparer.weights) <= _FEWEST_OTHERS or leader == NO_ARM:
        return None
    known, counts = spec.in_play & (view["counts"] > 0), comparer.reports.tally.counts
    typical = ratio((comparer.reports.tally.means * spec.reward.sign).sum(0), np.count_nonzero(counts, axis=0))
    rivals = [arm for arm in np.argsort(-typical).tolist() if known[arm]][: _RIVALS + 1]
    tests = [(int(best_among(spec, view["estimates"], known)), _from_means)]
    for first, measure in tests + [(leader, _from_evidence)] * (comparer.evidence is not None):
        others = [rival for rival in rivals if rival != first]
        for rival, sites in zip(others, measure(comparer, first, others), strict=True):
            if found := _out_of_line(sites):
                return Suspect(found[0], first, rival, found[1] * spec.reward.sign, found[2] * spec.reward.sign)
    return None


def _from_means(comparer: Comparer, leader: int, rivals: Sequence[int]) -> Iterator[_BySite]:
    traffic = np.maximum(comparer.reports.decisions, comparer.reports.tally.counts.sum(-1))
    return (_from_two_means(comparer, leader, rival, traffic) for rival in rivals)


def _from_two_means(comparer: Comparer, leader: int, rival: int, traffic: Array) -> _BySite:
    counts, means, variances = (values[:, [leader, rival]] for values in comparer.reports.tally)
    both, spec = (counts >= 1).all(-1), comparer.spec
    if both.any():  # A site's own variance is not to be trusted: a few rewards may all be alike.
        least = np.median(variances[both]) + (spec.reward.kind == "binary") / np.maximum(counts, 1.0)
        variances = np.maximum(variances, least)
    weights = np.where(both, 1.0 if spec.objective == "sites" else traffic, 0.0)
    errors = (variances / np.maximum(counts, 1.0)).sum(-1)
    return _BySite(weights, (means[:, 0] - means[:, 1]) * spec.reward.sign, errors)


def _from_evidence(comparer: Comparer, leader: int, rivals: Sequence[int]) -> Iterator[_BySite]:
    reward, parts = comparer.spec.reward, comparer.reports.parts()
    sums = [np.array([each.T[list(rivals)] for each in comparer.pair_sums(np.array(leader), part)]) for part in parts]
    for sizes, behind, seen, expected in np.concatenate(sums, axis=-1).swapaxes(0, 1):
        variances = ratio(np.maximum(seen, expected) + (reward.kind == "binary"), sizes**2)
        yield _BySite(comparer.weights[:, 0] * (sizes > 0), ratio(-behind, sizes) * reward.sign, variances)


def _out_of_line(sites: _BySite) -> tuple[int, float, float] | None:
    """The site that pulls hardest for the leader, if the others surely favour the rival and it is far from them."""
    if len(rows := np.flatnonzero(sites.weights)) <= _FEWEST_OTHERS:
        return None
    weights, differences, variances = (values[rows] for values in sites)
    if not 0 < weights @ differences < (weights * differences).max():
        return None
    site = int((weights * (differences - np.median(differences))).argmax())
    others = np.arange(len(rows)) != site
    lead_without = weights[others] @ differences[others]
    if lead_without >= -2 * np.sqrt(weights[others] ** 2 @ variances[others]):
        return None
    usual = np.median(differences[others])
    spread = _MAD_TO_DEVIATION * np.median(np.abs(differences[others] - usual))
    deviation = np.sqrt(spread**2 + variances[site] + np.median(variances[others]))
    return (int(rows[site]), differences[site], usual) if differences[site] - usual > _FAR * deviation else None
