"""The verdict's words, for views that are made to order."""

import numpy as np
import pytest

from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.verdict.judge import judge


def verdict(estimates, counts, spread=0.0, **keys):
    counts = np.broadcast_to(np.array(counts, dtype=float), len(estimates))
    fields = {"estimates": np.array(estimates, dtype=float), "counts": counts, "effective_counts": counts}
    fields |= {"noise": np.ones(len(counts)), "spreads": np.full(len(counts), spread)}
    return judge(Spec.model_validate({"name": "e", "arms": list("abc"[: len(counts)])} | keys), View(2, fields))


@pytest.mark.parametrize(
    ("estimates", "counts", "keys", "leader", "winner", "words"),
    [
        ([np.nan, np.nan], 0, {}, None, None, "No rewards have been reported"),
        ([1, 0], 1000, {}, "a", "a", "'a' wins"),
        ([1, 0], 1000, {"reward": {"goal": "min"}}, "b", "b", "'b' wins"),
        ([1, 0, 9], 1000, {"retired": ["c"]}, "a", "a", "'a' wins"),
        ([1, 0], 1000, {"retired": ["b"]}, "a", None, "the only arm in play"),
        ([1, 0, np.nan], [1000, 1000, 0], {}, "a", None, "No reward has been reported for 'c'"),
        ([9, 0], [1000, 99], {}, "a", None, "An interval takes 100 rewards"),
        ([0.2, 0], 200, {}, "a", None, "set [policy] floor = 0.1"),
        ([0.2, 0], 200, {"policy": {"floor": 0.1}}, "a", None, "More rewards will narrow"),
        ([0.2, 0], 200, {"policy": {"name": "aae-lcb"}}, "a", None, "use the policy thompson"),
        ([0.001, 0], 10**6, {}, "a", None, "It nearly ties with 'b'"),
        ([0.2, 0], 200, {"finished": "b"}, "a", None, "finished, and serves 'b'"),
    ],
)
def test_the_verdict_says_what_is_known_and_what_to_change(estimates, counts, keys, leader, winner, words):
    found = verdict(estimates, counts, **keys)
    assert (found.leader, found.winner) == (leader, winner) and words in found.message


def test_pooled_warns_only_where_the_sites_disagreement_could_change_the_order():
    assert "Sites disagree" in verdict([1, 0], 1000, spread=0.5, objective="pooled").warnings[0]
    assert not verdict([1, 0], 1000, spread=0.1, objective="pooled").warnings
    assert not verdict([1, 0], 1000, spread=0.5, objective="sites").warnings


def test_a_binary_arm_with_no_success_yet_is_not_taken_for_certain():
    found = verdict([0.005, 0.0], 1000, reward={"kind": "binary"})
    assert found.lower[1] == 0 and found.upper[1] > 0.005 and found.winner is None
