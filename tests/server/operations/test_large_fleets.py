"""Replicas of a live experiment that is large enough for its views to lag, on PostgreSQL."""

import json

import numpy as np
import pytest

from fedbandit_protocol.messages.report import Report
from fedbandit_server.model import report_table
from fedbandit_server.model.member import Member
from fedbandit_server.operations import syncing
from fedbandit_server.operations.transaction import Job
from tests.support.services import report

ARMS, AGENTS = 100, 520
LAG = ARMS * AGENTS / 100_000


@pytest.fixture
def db(postgres):
    return postgres.new_database()


def sync(replica, agents, seq, best=0, **more):
    """The agents' reports, in one group as the server runs them. Each has `seq` rewards of every arm."""
    means = np.where(np.arange(ARMS) == best, 0.9, 0.1).tolist()
    sent = Report(**report(seq, [seq] * ARMS, means, fields=["counts", "leading"], writer="w", release="0.3.0", **more))
    replies = replica.run([Job("e", lambda t, a=str(a): syncing.sync(t, a, sent), [str(a)]) for a in agents])
    return json.loads(replies[-1].body)


@pytest.fixture
def pair(new_replica, clock):
    first, second = new_replica(), new_replica()
    first.create(arms=ARMS, sync={"watch": True})
    sync(first, range(AGENTS), 1)
    second.status(0)
    first.status(0)
    return first, second


def test_a_view_holds_its_own_report_at_once_and_another_replicas_after_the_stated_time(pair, clock):
    first, second = pair
    sync(first, [0], 11)
    clock.now += 0.9 * LAG
    assert sync(second, [1], 101)["counts"][0] == AGENTS + 100
    assert sync(second, [0], 1001)["counts"][0] == AGENTS + 1100, "an agent that comes from the other replica"
    sync(first, [2], 10_001)
    clock.now += 0.2 * LAG
    assert sync(second, [1], 101)["counts"][0] == AGENTS + 11_100


def test_no_view_lags_behind_a_surprise(pair):
    first, second = pair
    sync(first, [0], 11, surprised=True)
    assert sync(second, [1], 1)["counts"][0] == AGENTS + 10


def test_replicas_read_each_others_reports_without_their_json_unless_a_revision_came_between(
    pair, new_replica, monkeypatch
):
    first, second = pair
    sync(first, range(50), 2)
    parsed, stored = [], Member.stored
    monkeypatch.setattr(Member, "stored", lambda member: parsed.append(member.name) or stored(member))
    own = first.status()
    for other in (second.status(), new_replica().status()):
        assert (other["agents"], other["traffic"]) == (own["agents"], own["traffic"])
        assert all(other["view"][name] == pytest.approx(own["view"][name]) for name in ("counts", "estimates"))
    assert not parsed
    sync(first, range(40, 60), 3)
    first.revise(add_arms=["new"], remove_agents=["45"])
    parsed.clear()
    assert second.status()["view"]["counts"] == [AGENTS - 1 + 40 + 2 * 19] * ARMS + [0]
    assert len(parsed) == 20
    assert second.status()["agents"] == first.status()["agents"]


def test_one_replicas_review_names_the_leader_for_all(pair, clock, monkeypatch):
    first, second = pair
    reviews, review = [], report_table.review
    monkeypatch.setattr(report_table, "review", lambda *arguments: reviews.append(1) or review(*arguments))
    assert np.argmax(sync(first, range(AGENTS), 200, best=7)["leading"]) == 0
    clock.now += 3
    for replica in (first, second):
        assert np.argmax(sync(replica, [0], 200 + (replica is second) + 1, best=7)["leading"]) == 7
    assert len(reviews) == 1
    first.revise(retire_arms=["7"])
    assert np.argmax(sync(second, [0], 300, best=7)["leading"]) != 7
