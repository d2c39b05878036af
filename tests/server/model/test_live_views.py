"""Running totals against adding everything up again, and the rate limit."""

import json

import numpy as np
import pytest

from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import FIELDS, PLAIN_FIELDS
from fedbandit_server.model import running_totals
from fedbandit_server.operations import syncing
from fedbandit_server.operations.transaction import Job
from tests.support.services import report

ARMS = 5


@pytest.fixture
def db():
    return "sqlite://"


def join(replica, random, agents):
    sent = [Report(**random_report(random, 0)) for _ in range(agents)]
    replica.run([Job("e", lambda transaction, i=i: syncing.sync(transaction, str(i), sent[i])) for i in range(agents)])


def random_report(random, seq, **keys):
    return report(seq, random.uniform(1, 50, ARMS).tolist(), random.normal(size=ARMS).tolist(), **keys)


@pytest.mark.parametrize("objective", ["traffic", "sites", "pooled"])
def test_every_live_view_includes_its_report_as_counts_rise_and_fall(replica, objective):
    random = np.random.default_rng(0)
    replica.create(arms=ARMS, objective=objective)
    join(replica, random, 100)
    for seq in range(1, 121):
        fields = list(FIELDS if seq % 2 else PLAIN_FIELDS)
        view = replica.sync(str(random.integers(110)), random_report(random, seq, fields=fields))
        exact = replica.status(0)["view"]
        assert view["agents"] == exact["agents"]
        for name in {*PLAIN_FIELDS, "estimates"}.intersection(fields):
            assert view[name] == pytest.approx(exact[name], abs=1e-9), name


def test_a_huge_report_leaves_no_error_behind(replica):
    replica.create(arms=ARMS)
    join(replica, np.random.default_rng(0), 100)
    sent = report(1, [1] * ARMS, [0.1] * ARMS)
    before = replica.sync("0", sent)
    replica.sync("0", report(2, [1e15] * ARMS, [1e15] * ARMS))
    after = replica.sync("0", sent | {"seq": 3})
    for name in PLAIN_FIELDS:
        assert after[name] == pytest.approx(before[name], rel=1e-12)


def test_the_work_of_a_sync_does_not_grow_with_the_fleet(replica, monkeypatch):
    def counted(spec, reports, *rest):
        rows.append(len(reports.decisions))
        return add_up(spec, reports, *rest)

    random, rows, add_up = np.random.default_rng(0), [], running_totals.add_up
    replica.create(arms=ARMS)
    join(replica, random, 2000)
    monkeypatch.setattr(running_totals, "add_up", counted)
    for agent in range(100):
        replica.sync(str(agent), report(1, [50 + agent] * ARMS, [0.1] * ARMS, fields=["estimates"]))
    assert 100 <= sum(rows) <= 2000 + 4 * 100


def test_a_stale_report_is_carried_forward_at_its_agents_rate(replica, clock):
    replica.create(sync={"growth": 2})
    for seq, decisions in enumerate((100, 200)):
        clock.now += 10
        replica.sync("x", report(seq, [50, 50], [1, 1], decisions=decisions))
    clock.now += 10
    view = replica.sync("y", report(0, [50, 50], [0, 0], decisions=100, fields=["estimates"]))
    assert view["estimates"] == pytest.approx([0.75, 0.75])


def test_agents_are_listed_in_natural_order_however_they_joined(replica):
    replica.create()
    for agent in np.random.default_rng(0).permutation(60):
        replica.sync(f"site-{agent}", report(0))
        names = [entry["name"] for entry in replica.status()["agents"]]
    assert names == [f"site-{agent}" for agent in range(60)]


def test_the_rate_limit_admits_a_burst_and_then_its_rate_for_each_agent(replica, clock, refused):
    limit = syncing.RateLimit(per_second=0.5, burst=3)
    replica.create()
    for seq in range(3):
        replica.sync("x", report(seq), limit)
    with refused("rate-limited") as caught:
        replica.sync("x", report(3), limit)
    assert (caught.value.retry_after, replica.stored("x")["seq"]) == (2, 2)
    replica.sync("y", report(0), limit)
    clock.now += 2
    replica.sync("x", report(3), limit)
    clock.now -= 3600
    with refused("rate-limited") as caught:
        replica.sync("x", report(4), limit)
    assert caught.value.retry_after == 2


def test_the_rate_limit_never_slows_a_meeting(replica):
    replica.create(agents=["x"], horizon=100)
    assert all(replica.sync("x", report(seq), syncing.RateLimit(0.001, 1)) for seq in range(5))


def test_extreme_but_valid_numbers_give_valid_json(replica):
    replica.create()
    extremes = [(5e-324, 1e15, 4e30), (1e15, -1e15, 0), (1e-300, 5e-324, 5e-324), (0, None, None)]
    for seq, (count, mean, variance) in enumerate(extremes * 2):
        sent = report(seq, [count, 1], [mean, 0], variances=[variance, 0], fields=list(FIELDS), decisions=1e15)
        json.dumps(replica.sync(str(seq % 3), sent), allow_nan=False)
        json.dumps(replica.status(), allow_nan=False)
