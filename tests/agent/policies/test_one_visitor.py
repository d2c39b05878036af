"""A real site works out one visitor's probabilities in lists, and the simulator many visitors' in arrays."""

import random

import numpy as np
import pytest

from fedbandit_agent.context import rule as visitors
from fedbandit_agent.deciding import chooser
from fedbandit_agent.learning.outcome import as_tables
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


@pytest.mark.parametrize("keys", [{}, {"policy": {"floor": 0.1}}, {"reward": {"goal": "min"}}, {"paused": ["b"]}])
@pytest.mark.parametrize("kept", [0, 2**18])
def test_lists_and_arrays_give_the_same_decisions_and_evidence(keys, kept, monkeypatch):
    monkeypatch.setattr(visitors, "_MOST_KEPT_NUMBERS", kept)
    in_lists, listed = played(**keys)
    assert in_lists.experiment.chooser._in_lists
    monkeypatch.setattr(chooser, "_MOST_IN_LISTS", 0)
    in_arrays, expected = played(**keys)
    assert not in_arrays.experiment.chooser._in_lists

    assert [each.arm for each in listed] == [each.arm for each in expected]
    ledgers = [site.experiment.ledger for site in (in_lists, in_arrays)]
    tables = [as_tables([choice[2] for choice in ledger.choices], 4) for ledger in ledgers]
    np.testing.assert_allclose(*(table[places] for table, places in tables), rtol=1e-8, atol=1e-12)
    assert [each.probability for each in listed] == pytest.approx([each.probability for each in expected])


def test_contexts_are_coded_together_as_they_are_one_by_one():
    features, luck = Features.of(OfflineSite(context=CONTEXT).spec), random.Random(4)
    given = [features.checked(visitor(luck)) for _ in range(50)]
    np.testing.assert_array_equal(features.all_coded(given), [features.coded(each) for each in given])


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
