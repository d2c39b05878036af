"""Experiments under `[privacy]`, and sites that may be out of line, for the tests and the benchmark."""

import numpy as np

from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.judge import judge
from fedbandit_protocol.verdict.standing import standing

from .thompson_cases import bernoulli, plan_of


def private(rates, epsilon, **keys):
    return plan_of(bernoulli(rates), **{"horizon": 30_000, "privacy": epsilon and {"epsilon": epsilon}} | keys)


def verdict_on(counts, means):
    """Of sites named 0, 1 and so on, with those binary tallies."""
    spec = parse(Spec, {"name": "shop", "arms": len(counts[0]), "reward": {"kind": "binary"}})
    rows = zip(np.asarray(counts, float).tolist(), np.asarray(means, float).tolist(), strict=True)
    reports = ReportArrays.from_reports(spec, [Report(seq=1, counts=own, means=rates) for own, rates in rows])
    comparer = Comparer(spec, aggregate(spec, reports), reports, spec.in_play[None])
    return judge(comparer, standing(comparer), [str(i) for i in range(len(counts))])


def like_sites_draw_a_warning(seed):
    """3 to 12 sites of very unequal traffic, on arms that tie or nearly do."""
    random = np.random.default_rng(seed)
    sites, arms = random.integers(3, 13), random.integers(2, 6)
    counts = np.ceil(10 ** random.uniform(1, 5, (sites, 1)) * random.uniform(0.02, 1, (sites, arms))).astype(int)
    rates = random.choice([0.01, 0.1, 0.5]) * (1 + random.choice([0, 0.05, 0.3]) * random.random(arms))
    return any("out of line" in each for each in verdict_on(counts, random.binomial(counts, rates) / counts).warnings)
