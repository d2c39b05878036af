"""What every feed must do, against its real carrier."""

import json
import math

import pytest

from fedbandit_agent.feeds import FEEDS
from tests.support.brokers import CARRIERS
from tests.support.inboxes import Recorder, rewards
from tests.support.servers import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(params=FEEDS)
def carrier(request, tmp_path):
    with CARRIERS[request.param](tmp_path) as started:
        yield started


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.setattr("fedbandit_agent.feeds.mqtt.session._BACKLOG_SECONDS", math.inf)  # however slowly it comes
    return Recorder(tmp_path)


def numbers(inbox):
    return sorted(map(int, inbox.keys))


def test_a_backlog_is_taken_whole_before_the_feed_says_that_it_has_caught_up(carrier, inbox):
    with inbox.following(carrier.settings):
        assert inbox.taken_when_caught_up == 0
    carrier.send(*rewards(*range(6000)))
    with inbox.following(carrier.settings):
        assert inbox.taken_when_caught_up == 6000
    assert numbers(inbox) == list(range(6000))


@pytest.mark.parametrize("moment", ["crash_before_saving", "crash_after_saving"])
def test_a_crash_before_the_acknowledgement_neither_loses_nor_repeats(carrier, inbox, moment):
    with inbox.following(carrier.settings) as thread:
        setattr(inbox, moment, True)
        carrier.send(*rewards(*range(600)))
        eventually(lambda: not thread.is_alive())
    setattr(inbox, moment, False)
    carrier.restart()
    with inbox.following(carrier.settings):
        assert numbers(inbox) == list(range(600))


def test_the_same_message_sent_again_is_a_new_one(carrier, inbox):
    for count in (1, 2):
        with inbox.following(carrier.settings):
            carrier.send(*rewards("regular"))
            eventually(lambda count=count: len(inbox.keys) == count)
    assert inbox.keys == ["regular", "regular"]


def test_an_outage_is_told_and_ridden_out(carrier, inbox):
    with inbox.following(carrier.settings):
        carrier.send(*rewards(1))
        inbox.wait_for("1")
        carrier.down()
        eventually(lambda: inbox.message)
        carrier.up()
        carrier.send(*rewards(2))
        inbox.wait_for("2")
        eventually(lambda: inbox.message is None)
    assert inbox.keys == ["1", "2"]


def test_a_full_disk_is_waited_out(carrier, inbox):
    with inbox.following(carrier.settings):
        inbox.disk_full = True
        carrier.send(*rewards(1, 2, 3))
        eventually(lambda: inbox.message == "the disk is full")
        inbox.disk_full = False
        eventually(lambda: len(inbox.keys) >= 3 and inbox.message is None)
    assert numbers(inbox) == [1, 2, 3]


def test_bad_messages_are_set_aside_once_and_stop_nothing(carrier, inbox):
    bad = [b"not json", b"\xff\xfe\xfd", b'{"key": "x", "value": NaN}', b"[" * 5000, b'{"key": "x", "value": -1}']
    with inbox.following(carrier.settings):
        carrier.send(*bad, *rewards(1))
        eventually(lambda: inbox.invalid == 5 and inbox.keys)
    with inbox.following(carrier.settings):
        assert (inbox.invalid, inbox.keys) == (5, ["1"])
    kept = [json.loads(line) for line in inbox.aside.read_text().splitlines()]
    assert len(kept) == 5
    assert {"not json", '{"key": "x", "value": -1}'} < {line["message"] for line in kept}


def test_every_agent_sees_every_message(carrier, tmp_path):
    berlin, lima = Recorder(tmp_path, "berlin"), Recorder(tmp_path, "lima")
    with berlin.following(carrier.settings), lima.following(carrier.settings):
        carrier.send(*rewards(*range(20)))
        eventually(lambda: len(berlin.keys) == len(lima.keys) == 20)
    assert numbers(berlin) == numbers(lima) == list(range(20))
