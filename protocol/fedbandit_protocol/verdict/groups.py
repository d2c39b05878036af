"""Results by group: the comparisons at each of the busiest sites, and within each category of the context.

A group is judged as an experiment of its own, and all groups share the confidence. The first axis is the groups.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import NO_ARM, Array, ratio
from ..context.category_evidence import CategoryEvidence, compared_categories
from ..errors import shown
from ..reports.registry import Statistics
from ..reports.report_arrays import ReportArrays
from ..statistics.evidence import Evidence
from ..statistics.levels import Levels
from ..statistics.shared_keys import SharedKeys
from ..statistics.tally import Tally
from ..statistics.zeros import Zeros
from .comparisons import Comparer, plain_view
from .estimates import estimates
from .lift import Lift

MOST_SITES, _MOST_ARMS = 20, 10
_SITES_AT_ONCE = 20_000
Document = dict[str, Any]


def group_figures(comparer: Comparer, leader: Array, sites: Sequence[str]) -> Document | None:
    """The `groups` of a status; None if there is nothing to set apart."""
    spec, decisions = comparer.spec, comparer.reports.decisions
    busiest = sorted(np.argsort(-decisions, stable=True)[:MOST_SITES].tolist()) if len(sites) > 1 else []
    categories = compared_categories(spec) if CategoryEvidence.name in comparer.reports.statistics else []
    names = [(None, sites[site]) for site in busiest] + categories
    if comparer.evidence is None or leader == NO_ARM or not names:
        return None
    shared = spec.verdict_rules.model_copy(update={"confidence": 1 - (1 - spec.verdict_rules.confidence) / len(names)})
    spec = spec.model_copy(update={"verdict": shared})
    best = np.argsort(-np.nan_to_num(spec.reward.sign * comparer.view["estimates"], nan=-np.inf), stable=True)
    arms, rows = sorted(best[spec.in_play[best]][: _MOST_ARMS + 1].tolist()), list[Document]()
    for reports, permitted, present in (*_of_sites(comparer, busiest), *_of_categories(comparer, len(categories))):
        own = Comparer(spec, plain_view(spec, reports), reports, permitted, comparer.restarts, present=present)
        against = np.full(len(reports.decisions), leader if spec.control is None else spec.control)
        lift = Lift.of(own, against, estimates(own, against))
        for group, count in enumerate(own.view["counts"].sum(-1).tolist()):
            feature, name = names[len(rows)]
            comparisons = lift.of_trial(group).documents(spec, arms)
            rows.append({"feature": feature, "name": name, "rewards": round(count), "comparisons": comparisons})
    differing = list(_differing(rows, spec.reward.difference_text))
    return {"rows": rows, "differ": bool(differing), "message": " ".join(differing) or "No groups surely differ."}


def _of_sites(comparer: Comparer, sites: list[int]) -> Iterator[tuple[ReportArrays, Array, Array]]:
    if sites:
        rows = np.array(sites)[:, None]
        yield comparer.reports[rows], comparer.permitted[rows], comparer.present[rows]


def _of_categories(comparer: Comparer, count: int) -> Iterator[tuple[ReportArrays, Array, Array]]:
    """A category's tally follows from its levels: the mean is T/W, and the variance n·V/W². Its rewards are taken to
    be 0 as often as all are."""
    whole, step = comparer.reports, max(1, _SITES_AT_ONCE // len(comparer.permitted))
    for start in range(0, count, step):
        layers = whole.statistics[CategoryEvidence.name][:, start : start + step]
        evidence = Evidence(*(np.ascontiguousarray(each.swapaxes(0, 1)) for each in layers))
        weights, totals, seen, _, counts = Levels.of(evidence.levels.astype(float))
        counts = counts * (weights > 0)
        tally = Tally(
            counts, ratio(totals, weights).clip(*comparer.spec.reward.bounds), ratio(counts * seen, weights**2)
        )
        statistics: Statistics = {Tally.name: tally, Evidence.name: evidence}
        if isinstance(zeros := whole.statistics.get(Zeros.name), Zeros):
            statistics[Zeros.name] = Zeros(counts * ratio(zeros.counts, whole.tally.counts))
        if keys := whole.statistics.get(SharedKeys.name):
            statistics[SharedKeys.name] = keys[None]
        yield ReportArrays.of(statistics, {}, counts.sum(-1)), comparer.permitted, comparer.present


def _differing(rows: list[Document], text: Callable[[float], str]) -> Iterator[str]:
    """Two groups of one kind surely differ if an arm's intervals in them lie apart."""
    for feature in dict.fromkeys(row["feature"] for row in rows):
        found = [(row["name"], each) for row in rows if row["feature"] == feature for each in row["comparisons"]]
        for arm in dict.fromkeys(each["arm"] for _, each in found):
            own = [(name, each) for name, each in found if each["arm"] == arm and each["low"] is not None]
            if not own:
                continue
            (top, high), (bottom, low) = max(own, key=lambda p: p[1]["low"]), min(own, key=lambda p: p[1]["high"])
            if high["low"] > low["high"]:
                kind, word = ("Sites", "at") if feature is None else (f"The groups of {shown(feature)}", "for")
                yield (
                    f"{kind} surely differ: {arm!r} less {high['against']!r} is {text(high['difference'])} {word} "
                    f"{shown(top)}, and {text(low['difference'])} {word} {shown(bottom)}."
                )
                break
