"""Lockstep, on SQLite and on PostgreSQL."""

import numpy as np
from sqlalchemy import func, select

from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.tally import Tally
from fedbandit_server.model import meetings
from fedbandit_server.storage import schema
from tests.support.services import report


def test_a_meeting_closes_with_its_last_report_and_every_retry_gets_that_view(replica, new_replica):
    replica.create(agents=["x", "y"], horizon=100)
    assert replica.sync("x", report(0)) is None
    assert new_replica().status()["meeting"] == {"closed": None, "waiting_for": ["y"]}
    view = new_replica().sync("y", report(0))
    assert view["counts"] == [2, 2]
    assert replica.sync("y", report(1, [50, 50])) is None
    assert replica.sync("x", report(0)) == new_replica().sync("x", report(0)) == view
    assert replica.status()["meeting"] == {"closed": 0, "waiting_for": ["x"]}
    assert replica.status()["traffic"]["syncs"] == 3


def test_the_view_is_the_shared_aggregation_to_the_bit_whatever_the_order_of_arrival(new_replica):
    random = np.random.default_rng(1)
    counts, means = random.integers(1, 99, (12, 2)).astype(float), random.normal(size=(12, 2)) * 1000
    replicas = [new_replica(), new_replica()]
    _, made = replicas[0].create(agents=12, horizon=100)
    spec = parse(Spec, made["spec"])
    tally = Tally.filled(counts, means, np.nan, spec)
    expected = aggregate(spec, ReportArrays.of({"tally": tally}, {}, counts.sum(1))).document()
    for seq in range(3):
        for transaction, agent in enumerate(random.permutation(12)):
            sent = report(seq, counts[agent].tolist(), means[agent].tolist(), fields=list(FIELDS))
            view = replicas[transaction % 2].sync(str(agent), sent)
        assert view == expected


def test_a_field_that_one_agent_wants_is_kept_with_the_meeting_and_any_other_can_still_be_had(replica, new_replica):
    replica.create(agents=["x", "y"], horizon=100)
    wanted = {"fields": ["counts", "effective_counts"]}
    replica.sync("x", report(0, **wanted))
    replica.sync("y", report(0))
    view = replica.sync("x", report(0, **wanted))
    replica.sync("y", report(1, [50, 50]))
    assert new_replica().sync("x", report(0, **wanted)) == view

    replica.sync("x", report(1, [50, 50]))
    replica.sync("y", report(2, [70, 70]))
    later = new_replica().sync("x", report(1, [50, 50], **wanted))
    assert later["counts"] == [100, 100] and min(later["effective_counts"]) >= 100


def test_a_deadline_closes_a_meeting_without_absentees_even_across_a_restart(replica, new_replica, clock):
    replica.create(agents=["x", "y", "z"], horizon=100, sync={"deadline": 10})
    clock.now += 500  # The deadline runs from the first report.
    replica.sync("x", report(0))
    clock.now += 9
    assert replica.sync("y", report(0)) is None
    clock.now += 1
    view = new_replica().sync("x", report(0))
    assert view["agents"] == 2
    assert [agent["name"] for agent in replica.status()["agents"] if agent["absent"]] == ["z"]
    assert replica.sync("z", report(0)) == view
    assert replica.status()["view"]["agents"] == 3


def test_an_agent_counts_as_absent_once_others_have_waited_a_while(replica, clock):
    replica.create(agents=["x", "y"], horizon=100)
    for agent, seq in (("x", 0), ("y", 0), ("x", 1)):
        replica.sync(agent, report(seq))
    assert replica.status()["absent_count"] == 0
    clock.now += 3
    assert [(agent["name"], agent["absent"]) for agent in replica.status()["agents"]] == [("y", True), ("x", False)]


def test_few_past_meetings_are_kept_and_a_late_report_gets_the_first_that_is(replica, new_replica, clock):
    replica.create(agents=["x", "late"], horizon=1000, sync={"deadline": 1})
    for seq in range(30):
        replica.sync("x", report(seq, [seq + 1, 1]))
        clock.now += 1
    assert replica.status()["meeting"]["closed"] == 29
    assert replica.call("e", lambda t: t.connection.scalar(select(func.count(schema.meetings.c.seq)))) == meetings.KEPT
    assert new_replica().sync("late", report(0))["counts"] == [30 - meetings.KEPT + 1, 1]
    assert replica.sync("late", report(25))["counts"] == [26, 1]


def test_a_report_for_a_later_meeting_also_attends_the_earlier_ones(replica):
    replica.create(agents=["x", "y"], horizon=100)
    assert replica.sync("x", report(2**53)) is None
    assert replica.sync("y", report(3))["agents"] == 2
    assert replica.status()["meeting"] == {"closed": 3, "waiting_for": ["y"]}
