"""Retries, bounds on single arms, and a catalogue that is ahead of the experiment."""

import numpy as np
import pytest

from fedbandit import InputError
from fedbandit_agent.site.status import warnings_of
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.policies import check_settings
from fedbandit_protocol.experiment.spec import Spec
from tests.support.commands import Sidecar, write_file
from tests.support.sites import OfflineSite

RATES = {"a": 0.95, "b": 0.8, "c": 0.3, "d": 0.0}


@pytest.mark.parametrize("sticky", [None, 1e6])
def test_each_retry_is_a_new_decision_that_takes_its_own_reward(sticky):
    site, tried = OfflineSite(sticky=sticky), []
    for value in (1, 2, 3):
        tried.append(decision := site.decide("order", exclude=[each.arm for each in tried]))
        assert site.decide("order", exclude=[each.arm for each in tried[:-1]]) == decision
        assert site.reward(key="order", value=value) == "accepted"
    assert [site.sums["abcd".index(each.arm)] for each in tried] == [1, 2, 3]
    again = site.decide("order", [tried[0].arm, tried[2].arm], exclude=[tried[2].arm])
    assert again.arm == tried[0].arm and site.reward(again.id) == "accepted"
    with pytest.raises(InputError, match="no arm among those given"):
        site.decide("order", exclude=list("abcd"))
    site.close()


def test_the_sidecar_and_a_flag_take_exclude(shared_server, new_experiment, tmp_path):
    file = write_file(tmp_path / "e.toml", name=(name := new_experiment(arms=["a", "b"])))
    with Sidecar(tmp_path, file, "--name", "x", "--server", shared_server.url) as sidecar:
        assert {each["arm"] for each in sidecar.post("/v1/decisions", [{"exclude": ["a"]}] * 20)} == {"b"}
        for arm, other in ("ab", "ba"):
            context = {"targetingKey": "k", "exclude": [arm]}
            assert sidecar.post(f"/ofrep/v1/evaluate/flags/{name}", {"context": context})["variant"] == other


def shares(policy, context=None, **request):
    """Each arm's share once the site has learned, and the probabilities that its decisions stated."""
    site, luck, made = (
        OfflineSite(policy=policy, reward={"kind": "binary"}, context=context),
        np.random.default_rng(0),
        [],
    )
    for _ in range(4000):
        made.append(site.decide(**request))
        site.reward(made[-1].id, float(luck.random() < RATES[made[-1].arm]))
    later = made[1000:]
    stated = [np.median([each.probability for each in later if each.arm == arm] or 0) for arm in RATES]
    return [np.mean([each.arm == arm for each in later]) for arm in RATES], stated


@pytest.mark.parametrize(
    ("policy", "keys", "expected"),
    [
        ({"ceiling": {"a": 0.3}}, {}, [0.3, 0.7, 0, 0]),
        ({"ceiling": {"a": 0.3}, "floor": 0}, {"context": {"age": "number"}}, [0.3, 0.7, 0, 0]),
        ({"ceiling": 0.4, "floor": {"d": 0.1}}, {}, [0.4, 0.4, 0.1, 0.1]),
        ({"ceiling": {"a": 0.1, "b": 0.3}}, {"arms": ["a", "b"]}, [0.25, 0.75, 0, 0]),
        ({"ceiling": {"a": 0}}, {"arms": ["a"]}, [1, 0, 0, 0]),
    ],
    ids=str,
)
def test_shares_keep_to_their_bounds_and_the_rest_goes_to_the_next_best(policy, keys, expected):
    found, stated = shares(policy, **keys)
    assert found == pytest.approx(expected, abs=0.03)
    assert [p for p, share in zip(stated, expected, strict=True) if share] == pytest.approx(
        [*filter(None, expected)], abs=0.02
    )


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"floor": {"a": 0.6, "b": 0.6}}, "add up to 1.2"),
        ({"floor": 0.2, "ceiling": {"b": 0.1}}, "above policy.ceiling for 'b'"),
        ({"ceiling": {"aa": 0.1}}, "unknown arm 'aa'"),
        ({"ceiling": "auto"}, "a probability from 0 to 1"),
    ],
)
def test_bounds_that_cannot_hold_are_refused(policy, cause):
    with pytest.raises(InputError, match=cause):
        check_settings(parse(Spec, {"name": "e", "arms": list(RATES), "policy": policy}))


def test_an_arm_that_the_experiment_does_not_have_yet_is_left_out_and_counted():
    site = OfflineSite()
    assert {site.decide(arms=["new", "b"]).arm for _ in range(5)} == {"b"}
    assert "5 names" in (warning := warnings_of(site.site)["arms"]) and "'new'" in warning
    with pytest.raises(InputError, match="unknown arm 'new'"):
        site.decide(arms=["new"])
