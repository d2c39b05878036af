"""Experiments with context, guardrails and sticky keys, for the tests and the benchmark."""

import random
from pathlib import Path

import numpy as np

from fedbandit_agent.config.site_file import experiment_of, site_file_of
from fedbandit_lab.simulation.trials import Plan
from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.metrics import Metrics
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.guardrails import GuardrailMarks, Guardrails
from fedbandit_protocol.verdict.standing import standing

from .sites import OfflineSite

FOREST = dict.fromkeys(
    [
        "elevation",
        "aspect",
        "slope",
        "to_water",
        "above_water",
        "to_road",
        "shade_9",
        "shade_12",
        "shade_15",
        "to_fire",
    ],
    "number",
) | {"area": [1, 2, 3, 4], "soil": [f"s{i}" for i in range(1, 41)]}
"""The context of covertype.csv."""


def plan_from(**keys):
    return Plan.of(experiment_of(site_file_of(Path("made-up.toml"), "", {"name": "visitors"} | keys)))


def forest(path, source=None, **keys):
    source = {"kind": "table", "path": str(path), "label": "cover"} | (source or {})
    return plan_from(**{"horizon": 1500, "context": FOREST, "reward": {"kind": "binary"}, "source": source} | keys)


def devices(noise=0, declared=True, rates=(0.03, 0.03, 0.025), effect=0.01, **keys):
    """Phones favour the first arm and desktops the second. `noise` more features have no effect."""
    context = {f"noise {i}": ["x", "y", "z"] if i % 2 else "number" for i in range(noise)}
    source = {"kind": "bernoulli", "means": list(rates)}
    if declared:
        context["device"] = ["phone", "desktop"]
        source["effects"] = {"device": {"phone": [effect, -effect, 0], "desktop": [-effect, effect, 0]}}
    defaults = {"arms": len(rates), "agents": 10, "horizon": 10_000, "reward": {"kind": "binary"}}
    return plan_from(**defaults | {"context": context, "source": source} | keys)


def trips(kind, limit, mean, trials, values, seed=0):
    """For each trial of three arms with that mean: whether the guardrail is ever breached, over its life or lately, as
    the values grow by 10%."""
    spec = parse(Spec, {"name": "e", "arms": 3, "metrics": {"m": {"kind": kind, "goal": "min", "limit": limit}}})
    reports, random = ReportArrays.empty(spec, (trials, 1)), np.random.default_rng(seed)
    metrics, tripped, seen, marks = reports.statistics["metrics"], np.zeros(trials, bool), 0, GuardrailMarks()
    while seen < values:
        new, shape = max(1, seen // 10), metrics.counts.shape
        if kind == "binary":
            means = random.binomial(new, mean, shape) / new
            variances = means * (1 - means)
        else:
            means, variances = random.normal(mean, new**-0.5, shape), random.gamma((new - 1) / 2, 2 / new, shape)
        metrics = reports.statistics["metrics"] = metrics.merged(
            Metrics(np.full(shape, new * 1.0), means, variances, metrics.resumed)
        )
        reports.decisions[...] = seen = seen + new
        guardrails = Guardrails(spec, reports, marks, np.ones((trials, 1)))
        tripped, marks = tripped | guardrails.breaches["m"].sure.any(-1), guardrails.next_marks(np.zeros(trials, int))
    return tripped


def returning_visitors_name_a_winner(seed, visits, lead=0.0):
    """At two sites, a third of the visits are by a few regulars, who always or never buy. The first arm has the
    `lead`."""
    luck, keys = random.Random(seed), {"arms": ["a", "b"], "sticky": 1e9, "policy": {"floor": 0.05}}
    keys["reward"] = {"kind": "binary", "window": 10}
    sites = [OfflineSite(name=name, experiment_id=str(seed), **keys) for name in "xy"]
    try:
        for look in range(20):
            for name, site in zip("xy", sites, strict=True):
                for visit in range(visits // 40):
                    key = f"{name} {luck.randrange(30) if luck.random() < 0.3 else (look, visit)}"
                    arm = site.decide(key).arm
                    site.reward(
                        key=key, value=float(random.Random(f"{seed} {key}").random() < 0.2 + lead * (arm == "a"))
                    )
                site.wait(30)
                site.save()
                site.experiment.make_report(look, site.now)
            spec = sites[0].spec
            reports = ReportArrays.from_reports(spec, [site.experiment.report for site in sites])
            if standing(Comparer(spec, view := aggregate(spec, reports), reports, spec.in_play[None])).won:
                return True
            for site in sites:
                site.experiment.take_view(view)
        return False
    finally:
        for site in sites:
            site.close()
