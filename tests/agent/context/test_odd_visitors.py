"""Visitors whose features are missing, unlisted or far out."""

import random

import numpy as np
import pytest

from fedbandit_agent.learning.outcome import Outcome, as_arrays
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.context.regression import Regression
from tests.support.sites import OfflineSite

CONTEXT = {"age": "number", "bytes": "number", "device": ["phone", "desk", "never"], "plan": ["free", "paid"]}


def visitor(luck):
    """Some values are missing, unlisted or far out."""
    return {
        "age": luck.choice([luck.gauss(40, 10)] * 8 + [None, 1e9]),
        "bytes": luck.choice([luck.gauss(1e9, 1e3)] * 9 + [-5.0]),
        "device": luck.choice(["phone", "desk", "watch", None]),
        "plan": luck.choice(["free", "paid"]),
    }


def played(**keys):
    site, luck, decisions = OfflineSite(context=CONTEXT, **keys), random.Random(3), []
    for _ in range(600):
        context = visitor(luck)
        decisions.append(decision := site.decide(arms=luck.choice([None, None, ["a", "c"]]), context=context))
        if luck.random() < 0.9:
            site.reward(decision.id, luck.gauss((decision.arm == "c") * (context["device"] == "phone"), 1))
    return site, decisions


def test_a_category_that_nobody_has_had_adds_only_uncertainty():
    site, _ = played()
    features = Features.of(site.spec)
    model = Regression.fit(site.spec, site.experiment.learner.statistics["linear"].sums)
    coded = [features.coded(features.checked({"device": device})) for device in (None, "never")]
    (means, variances), (unseen_means, unseen_variances) = (
        model.predict(features.as_columns(np.array(each, ndmin=3), model.scaling)) for each in coded
    )
    np.testing.assert_allclose(unseen_means, means)
    assert (unseen_variances > variances).all()


@pytest.mark.parametrize("keys", [{}, {"reward": {"goal": "min"}}, {"paused": ["b"]}])
def test_every_visitor_gets_the_floor_and_keeps_probabilities_that_add_up(keys):
    site, decisions = played(policy={"floor": 0.1}, **keys)
    records, rows = site.experiment.ledger.records.between(0, 600), site.experiment.learner.rows
    outcomes = as_arrays([Outcome(r.arm, 0.0, r.time, r.probabilities) for r in records], site.spec, rows, True)
    kept = outcomes.probabilities[outcomes.tables, 0, 0]
    assert kept.sum(-1) == pytest.approx(1) and kept[kept > 0].min() >= 0.1 - 1e-12
    assert kept[np.arange(600), outcomes.arms.ravel()].tolist() == [each.probability for each in decisions]
    assert kept[:, 1].any() == ("paused" not in keys)
