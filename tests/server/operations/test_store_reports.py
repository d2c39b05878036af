"""The rules of reports and revisions, on SQLite and on PostgreSQL."""

import json
from itertools import pairwise

import pytest

from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.messages.compact import pack_report, unpack_view
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import PLAIN_FIELDS
from fedbandit_server.model import experiment
from fedbandit_server.operations import experiments, status, syncing, tables
from fedbandit_server.operations.transaction import Job
from fedbandit_server.storage import history
from tests.support.services import report


def test_a_view_is_worked_out_from_each_agents_newest_report(replica):
    replica.create(arms=["a", "b", "c"])
    replica.sync("x", report(0, [100, 100, 0], [9.0, 9.0, None]))
    replica.sync("x", report(1, [3, 0.5, 0], [1.0, 2.0, None]))
    assert replica.sync("y", report(7, [1, 0, 0], [5.0, None, None])) == {
        "agents": 2,
        "means": [3, 2, None],
        "max_counts": [3, 0.5, 0],
        "counts": [4, 0.5, 0],
        "pooled_means": [2, 2, None],
        "revision": 1,
    }
    assert replica.sync("y", report(8, [1, 0, 0], [5.0, None, None], fields=["counts"])) == {
        "agents": 2,
        "counts": [4, 0.5, 0],
        "revision": 1,
    }


def test_a_retry_is_harmless_and_an_old_or_conflicting_report_changes_nothing(replica, new_replica, refused):
    replica.create()
    view = replica.sync("x", report(3))
    for server in (replica, new_replica()):
        assert server.sync("x", report(3)) == view
        with refused("stale-report"):
            server.sync("x", report(2))
        with refused("conflicting-report"):
            server.sync("x", report(3, counts=[2, 1]))
        with pytest.raises(InputError, match="3 entries"):
            server.sync("x", report(4, [1, 1, 1], [0, 0, 0]))
        assert server.stored("x") == report(3, writer=None)
        assert server.status()["traffic"]["syncs"] == 1


def test_a_new_writer_takes_over_only_by_naming_the_stored_seq(replica, new_replica, refused):
    replica.create()
    replica.sync("x", report(5))
    for replaces in (None, 4, 6):
        with refused("other-writer"):
            replica.sync("x", report(6, writer="one", replaces=replaces))
    replica.sync("x", report(6, writer="one", replaces=5))
    replica.sync("x", report(6, writer="one", replaces=5))
    replica.sync("x", report(6, writer="two", replaces=6))
    replica.sync("x", report(6))
    assert new_replica().stored("x")["writer"] == "two"
    for seq in (1, 7):
        with refused("other-writer"):
            replica.sync("x", report(seq, writer="one", replaces=5))
    replica.sync("x", report(7))
    assert replica.stored("x")["writer"] is None


def test_refusals_come_in_their_stated_order(replica, refused, monkeypatch):
    with refused("unknown-experiment"):
        replica.sync("x", report(0))
    _, made = replica.create(agents=["x", "y"])
    monkeypatch.setattr(experiment, "MAX_CELLS", 2)
    replica.sync("x", report(0, id=made["id"]))
    with refused("other-experiment"):
        replica.sync("z", report(0, id="old"))
    with refused("unknown-agent"):
        replica.sync("z", report(0))
    with refused("experiment-full"):
        replica.sync("y", report(0))
    with refused("experiment-full"):
        replica.revise(add_arms=["c"])
    with refused("no-report"):
        replica.stored("y")
    assert replica.sync("x", report(1))["agents"] == 1


def test_one_group_keeps_its_good_reports_and_refuses_its_bad_ones(replica, new_replica):
    replica.create()
    sent = [("x", report(1)), ("x", report(0)), ("y", report(0, [1], [1])), ("y", report(0)), ("x", report(2, [5, 5]))]
    jobs = [
        Job("e", lambda transaction, a=agent, r=keys: syncing.sync(transaction, a, Report(**r))) for agent, keys in sent
    ]
    results = replica.run(jobs)
    assert [isinstance(result, Exception) for result in results] == [False, True, True, False, False]
    assert json.loads(results[0].body)["counts"] == new_replica().status()["view"]["counts"] == [6, 6]


def test_compact_changes_need_their_base_but_not_the_replica_that_answered_it(replica, new_replica, refused):
    def send(server, sent, base, held):
        body = syncing.read_report(pack_report(sent, base, held), compact=True)
        return unpack_view(server.call("e", syncing.sync, "x", body).body, PLAIN_FIELDS, held)

    replica.create()
    first, second, third = (Report(**report(seq, [1, seq + 1], writer="w", release=RELEASE)) for seq in range(3))
    held = send(replica, first, None, None)
    with refused("unknown-base"):
        send(replica, third, second, held)
    for server in (replica, replica, new_replica()):  # the second and third are retries
        assert send(server, second, first, held)["counts"].tolist() == [1, 2]


def test_the_same_spec_again_is_fine_even_after_a_revision_and_another_is_refused(replica, new_replica, refused):
    created, made = replica.create()
    assert created
    assert new_replica().create() == (False, made)
    with refused("spec-conflict", r"arms is \['A', 'b'\] here but \['a', 'b'\] on the server"):
        replica.create(arms=["A", "b"])
    replica.revise(add_arms=["c"])
    revised = replica.revise(add_arms=["d"])
    for arms in ("ab", "abc", "abcd"):
        assert new_replica().create(arms=list(arms)) == (False, revised)
    with refused("spec-conflict"):
        replica.create(arms=list("abd"))


def test_revisions_keep_history_and_reports_of_earlier_ones_stay_good(replica, new_replica, refused):
    other = new_replica()
    replica.create(sync={"extras": {"n": "sum"}})
    other.sync("x", report(0, extras={"n": [1, 2]}))
    replica.revise(add_arms=["c"], retire_arms=["a"])
    assert replica.revise(add_arms=["c"])["spec"]["revision"] == 2
    view = other.sync("y", report(0, variances=[0, 0], extras={"n": [1, 2]}))
    assert (view["counts"], view["extras"], view["revision"]) == ([2, 2, 0], {"n": [2, 4, 0]}, 2)
    replica.revise(remove_agents=["x"])
    with refused("unknown-agent", "removed.*`fedbandit revise e --admit-agent x`"):
        other.sync("x", report(1, extras={"n": [1, 2]}))
    for server in (replica, other, new_replica()):
        found = server.status()
        assert (found["view"]["counts"], found["decisions"], found["leader"]) == ([1, 1, 0], 2, "b")
        assert [(agent["name"], agent["removed"]) for agent in found["agents"]] == [("y", False), ("x", True)]
    other.revise(admit_agents=["x"])
    assert replica.status()["view"]["counts"] == [2, 2, 0]
    assert [entry["change"] for entry in replica.call("e", experiments.list_revisions)["revisions"]] == [
        None,
        {"add_arms": ["c"], "retire_arms": ["a"]},
        {"remove_agents": ["x"]},
        {"admit_agents": [{"name": "x"}]},
    ]


def test_a_new_experiment_of_an_old_name_starts_empty_on_every_replica(replica, new_replica, refused):
    other = new_replica()
    _, old = replica.create()
    other.sync("x", report(9))
    replica.call("e", experiments.delete)
    replica.create()
    replica.sync("y", report(0))
    with refused("other-experiment"):
        other.sync("x", report(10, id=old["id"]))
    assert [agent["name"] for agent in other.status()["agents"]] == ["y"]


def test_status_lists_absentees_first_and_can_be_bounded(replica, clock):
    replica.create(agents=["done", "here", "quiet", "never"], horizon=50, sync={"mode": "live", "interval": 10})
    replica.sync("done", report(0, decisions=50))
    replica.sync("quiet", report(0))
    replica.sync("here", report(0))
    clock.now += 31
    replica.sync("here", report(0))
    listed = [(agent["name"], agent["seq"], agent["absent"]) for agent in replica.status()["agents"]]
    assert listed == [("quiet", 0, True), ("never", None, True), ("done", 0, False), ("here", 0, False)]
    bounded = replica.status(1)
    assert (len(bounded["agents"]), bounded["agent_count"], bounded["absent_count"]) == (1, 4, 2)


def test_history_is_bounded_spread_out_and_kept(replica, new_replica, clock, monkeypatch):
    monkeypatch.setattr(history, "MAX_POINTS", 10)
    replicas = [replica, new_replica()]
    replica.create()
    for seq in range(100):
        clock.now += 1
        replicas[seq % 2].sync("x", report(seq, [seq + 1, 1]))
    replica.revise(add_arms=["c"])
    points = new_replica().call("e", tables.get_history, 3)["points"]
    times = [point["time"] for point in points]
    assert len(points) in (10, 11)
    assert (times[0], times[-1]) == (1001, 1100)
    assert all(0 < later - earlier <= 25 for earlier, later in pairwise(times))
    assert all(point["counts"] == [point["time"] - 1000, 1, 0] for point in points)
    assert replica.call("e", tables.get_history, 1)["arms"] == ["a"]


@pytest.mark.parametrize("wrong_by", [86_400, -86_400])
def test_one_wrong_reading_of_the_clock_neither_stops_the_history_nor_shows_in_it(wrong_by, replica, clock):
    replica.create()
    for seq in range(8):
        clock.now = 100_000 + 100 * seq + wrong_by * (seq == 3)
        replica.sync("x", report(seq, [seq + 1, 1]))
    points = replica.call("e", tables.get_history, 2)["points"]
    assert [point["counts"][0] for point in points] == [1, 2, 3, 5, 6, 7, 8]


def test_a_month_of_history_is_bounded_and_fine_for_the_last_hours(replica, new_replica, clock, monkeypatch):
    monkeypatch.setattr(history, "MAX_POINTS", 100)
    replica.create()
    start, steps = clock.now, [7200] * 355 + [300] * 120
    for seq, step in enumerate(steps):
        clock.now += step
        replica.sync("x", report(seq, [seq + 1, 2 * seq + 2], [1, seq % 2]))
    restarted = new_replica()
    times = [point["time"] for point in restarted.call("e", tables.get_history, 2)["points"]]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert len(times) <= 101 and times[0] == start + 7200 and max(gaps[-10:]) <= 600 and max(gaps) < 3 * 86_400
    some = restarted.call("e", tables.get_history, 2, times[-5], times[-2])["points"]
    assert [point["time"] for point in some] == times[-5:-1]
    period = restarted.call("e", status.status, 0, clock.now - 600)["period"]
    assert period["since"] <= clock.now - 600 and period["counts"] == [
        (n := (clock.now - period["since"]) / 300),
        2 * n,
    ]


def test_shares_are_steady_though_sites_that_favour_their_own_arms_sync_in_turn(replica, clock):
    replica.create(arms=3)
    for seq in range(4):
        for site in range(3):
            clock.now += 1
            replica.sync(
                str(site), report(seq, [(seq + 1) * (2700 if arm == site else 150) for arm in range(3)], [0] * 3)
            )
            assert seq == 0 or replica.status()["shares"] == pytest.approx([1 / 3] * 3, abs=0.1)
