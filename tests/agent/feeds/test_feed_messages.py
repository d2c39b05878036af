"""Reading a feed's messages, and a feed's settings."""

import json
import re
import sys
from threading import Event

import pytest

from fedbandit_agent.feeds import intake
from fedbandit_protocol.errors import InputError
from tests.support.inboxes import Recorder, make_feed

MQTT = {"kind": "mqtt", "url": "mqtt://127.0.0.1:1", "topic": "t"}
KAFKA = {"kind": "kafka", "url": "kafka://127.0.0.1:1", "topic": "t"}
JSONL = {"kind": "jsonl", "path": "x.jsonl"}


def taken(folder, messages, **settings):
    inbox = Recorder(folder)
    bodies = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    intake.Intake(make_feed(JSONL | settings, folder), inbox, Event()).take(bodies, None)
    return inbox


def parts(inbox):
    return [(event.id, event.key, event.value, event.time) for event in inbox.events]


def test_a_message_is_an_object_or_a_list_whose_good_items_count(tmp_path):
    inbox = taken(tmp_path, [{"id": "d", "value": 0.5}, [{"key": 42, "value": True}, 7, {"key": "k", "value": 2}], []])
    assert parts(inbox) == [("d", None, 0.5, None), (None, "42", 1, None), (None, "k", 2, None)]
    assert inbox.invalid == 1
    assert json.loads(inbox.aside.read_text())["reason"] == "item 1: a reward is a JSON object, not 7"


def test_with_fields_nothing_else_is_read(tmp_path):
    message = {"id": "order-1", "value": 99, "time": 5, "user": {"id": 7}}
    assert parts(taken(tmp_path, [message], fields={"key": "user.id"}, value=1)) == [(None, "7", 1, None)]


def test_fields_reach_into_lists_and_dotted_keys_and_value_fills_a_gap(tmp_path):
    fields = {"id": "meta.decision", "value": "items.0.price", "time": "at"}
    first = {"meta.decision": "a", "items": [{"price": 9.5}], "at": "1970-01-01T01:01:00+01:00"}
    inbox = taken(tmp_path, [first, {"meta": {"decision": "b"}, "items": []}], fields=fields, value=0)
    assert parts(inbox) == [("a", None, 9.5, 60), ("b", None, 0, None)]


@pytest.mark.parametrize("time", [1893456000, 1893456000000, "1893456000", "2030-01-01T00:00:00Z"])
def test_a_value_may_be_text_and_a_time_seconds_or_milliseconds(time, tmp_path):
    inbox = taken(tmp_path, [{"key": "k", "value": "19.99", "time": time}])
    assert parts(inbox) == [(None, "k", 19.99, 1893456000)]


def test_a_leap_second_is_a_time(tmp_path):
    assert parts(taken(tmp_path, [{"key": "k", "value": 1, "time": "2016-12-31T23:59:60Z"}]))[0][3] == 1483228799


@pytest.mark.parametrize(
    ("message", "settings", "reason"),
    [
        ({"key": "k", "valeu": 5}, {"value": 1}, "did you mean 'value'"),
        ({"user": None}, {"fields": {"key": "user.id"}, "value": 1}, "nothing at 'user.id'"),
        ({"key": "k"}, {}, "'value' is missing"),
        ({"key": "k", "value": "1,5"}, {}, "valid number"),
        ({"key": "k", "value": 10**400}, {}, "value"),
        ({"key": "\ud800", "value": 1}, {}, "not JSON"),
        ({"key": "k", "value": 1, "time": "2030-01-01 12:00"}, {}, "no zone"),
        ({"key": "k", "value": -1}, {}, "does not admit the value -1"),
        (b"", {}, "not JSON"),
        pytest.param(b" " * 2**20 + b"{}", {}, "longer than", id="long"),
    ],
)
def test_a_bad_message_is_kept_with_its_reason(tmp_path, message, settings, reason):
    inbox = taken(tmp_path, [message], **settings)
    assert (inbox.events, inbox.invalid) == ([], 1)
    assert reason in json.loads(inbox.aside.read_text())["reason"]


def test_the_bad_messages_take_bounded_room_and_one_warning(tmp_path, caplog):
    inbox = taken(tmp_path, [b"%d " % i + b"x" * 9000 for i in range(1000)])
    assert inbox.invalid == 1000
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2.1 * intake.MAX_BAD_FILE_BYTES
    assert json.loads(inbox.aside.read_text().splitlines()[-1])["message"].startswith("999 ")
    assert len(caplog.records) == 1


def test_a_bad_message_that_cannot_be_kept_stops_nothing(tmp_path):
    Recorder(tmp_path).aside.mkdir()
    assert taken(tmp_path, [b"?", {"key": "k", "value": 1}]).keys == ["k"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (JSONL | {"fields": {"value": "v"}}, "`id` or `key`"),
        (JSONL | {"fields": {"key": "k"}}, "where the `value` is"),
        (JSONL | {"fields": {"kee": "k"}}, "did you mean 'key'"),
        (JSONL | {"path": "."}, "not a regular file"),
        (MQTT | {"url": "localhost:1883"}, "written like mqtt://"),
        (MQTT | {"url": "mqtt://localhost:99999"}, "written like mqtt://"),
        (MQTT | {"url": "mqtt://me:hunter2@localhost"}, "cannot hold a login"),
        (MQTT | {"topic": "a/#/b"}, "# comes last"),
        (MQTT | {"ca": "ca.pem"}, "mqtts://"),
        (MQTT | {"url": "mqtts://localhost", "ca": "ca.pem"}, "no such file"),
        (MQTT | {"url": "mqtts://localhost", "ca": __file__}, "as PEM"),
        (MQTT | {"username": "me", "password_env": "NO_SUCH_SECRET"}, "set the variable NO_SUCH_SECRET"),
        (MQTT | {"password": "hunter2"}, "needs a `username`"),
        (KAFKA | {"url": "http://localhost"}, "written like kafka://"),
        (KAFKA | {"settings": {"enable": {"auto": {"commit": True}}}}, "sets enable.auto.commit itself"),
        (KAFKA | {"settings": {"group.id": "g"}}, "use `group`"),
        (KAFKA | {"settings": {"sasl.mechanizm": "PLAIN"}}, "sasl.mechanizm"),
        (KAFKA | {"url": "kafkas://localhost", "ca": __file__}, "ssl.ca.location"),
    ],
)
def test_settings_that_could_never_work_are_refused_at_the_start(tmp_path, settings, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as refusal:
        make_feed(settings, tmp_path)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("settings", "module"), [(MQTT, "paho"), (KAFKA, "confluent_kafka")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, settings, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=re.escape(f'pip install ".[{settings["kind"]}]"')):
        make_feed(settings, tmp_path)
