"""What is particular to MQTT and to Kafka: logins, TLS, versions, groups and offsets."""

import json
import re
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
import trustme
from confluent_kafka import Consumer, TopicPartition

from tests.support.brokers import TOPIC, KafkaCluster, Mosquitto, kafka_that_refuses_logins
from tests.support.inboxes import Recorder, make_feed, rewards
from tests.support.needs import program
from tests.support.servers import eventually, free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def inbox(tmp_path):
    return Recorder(tmp_path)


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, subject in (("broker", "127.0.0.1"), ("client", "shop.example")):
        issued = authority.issue_cert(subject)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return {"ca": "ca.pem", "cert": "client.pem", "cert_key": "client.key"}


@pytest.mark.filterwarnings("ignore:unclosed <ssl.SSLSocket")  # paho leaves a failed handshake's socket to be collected
def test_mqtt_logs_in_over_mutual_tls_and_says_why_when_it_cannot(tmp_path, inbox, authority, monkeypatch):
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "shop", "hunter2"], check=True)
    (tmp_path / "secret").write_text("hunter2\n")
    monkeypatch.setenv("BROKER_PASSWORD_FILE", str(tmp_path / "secret"))
    guard = (
        f"cafile {tmp_path}/ca.pem\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key\n"
        f"require_certificate true\npassword_file {tmp_path}/users"
    )
    with Mosquitto(tmp_path, guard) as broker:
        plain = broker.settings | {"url": f"mqtt://127.0.0.1:{broker.guarded_port}", "username": "shop"}
        untrusting = plain | {"url": f"mqtts://127.0.0.1:{broker.guarded_port}"}
        for settings, cause in (
            (plain, "check the port, TLS"),
            (untrusting, "CERTIFICATE_VERIFY_FAILED"),
            (untrusting | authority | {"password": "wrong"}, "refused the connection: Not authorized"),
        ):
            with inbox.following(settings, wait=False):
                assert cause in eventually(lambda: inbox.message)
                assert inbox.taken_when_caught_up is None
        with inbox.following(untrusting | authority | {"password_env": "BROKER_PASSWORD"}):
            broker.send(*rewards(*range(300)))
            eventually(lambda: len(inbox.keys) == 300)


def test_mqtt_3_keeps_its_session_and_skips_what_it_has_saved(tmp_path, inbox):
    with Mosquitto(tmp_path) as broker:
        settings = broker.settings | {"version": "3.1.1"}
        with inbox.following(settings) as thread:
            inbox.crash_after_saving = True
            broker.send(*rewards(*range(500)))
            eventually(lambda: not thread.is_alive())
        inbox.crash_after_saving = False
        with inbox.following(settings):
            assert inbox.keys == [str(i) for i in range(500)]


def test_mqtt_takes_any_quality_of_service_but_not_a_retained_message_of_old(tmp_path, inbox):
    with Mosquitto(tmp_path) as broker:
        broker.send(*rewards("old"), retain=True)
        with inbox.following(broker.settings | {"topic": "#"}):
            broker.send(*rewards("retained"), retain=True)
            for qos in (0, 2):
                broker.send(*rewards(qos), qos=qos)
                inbox.wait_for(str(qos))
        with inbox.following(broker.settings | {"topic": "#"}):
            assert inbox.keys == ["retained", "0", "2"]


@pytest.mark.parametrize("scheme", ["mqtt", "kafka"])
def test_a_broker_that_is_away_is_told_and_is_not_caught_up_with(inbox, scheme):
    with inbox.following({"kind": scheme, "url": f"{scheme}://127.0.0.1:{free_port()}", "topic": "t"}, wait=False):
        eventually(lambda: "Connection refused" in (inbox.message or ""))
    assert inbox.taken_when_caught_up is None


def test_kafka_commits_to_its_group_from_which_an_agent_without_state_resumes(tmp_path, inbox):
    with KafkaCluster(partitions=1) as cluster:
        settings, monitor = cluster.settings | {"group": "shop"}, Consumer(cluster.client | {"group.id": "shop"})
        cluster.send(*rewards(1, 2), None)
        with inbox.following(settings):
            eventually(lambda: monitor.committed([TopicPartition(TOPIC, 0)], 30)[0].offset == 3)
        monitor.close()
        cluster.send(*rewards(3))
        with (fresh := Recorder(tmp_path)).following(settings):
            assert (inbox.keys, inbox.invalid, fresh.keys) == (["1", "2"], 0, ["3"])


def test_kafka_can_start_at_the_end_but_only_once(inbox):
    with KafkaCluster() as cluster:
        for key in ("old", "new"):
            cluster.send(*rewards(key))
            with inbox.following(cluster.settings | {"start": "end"}):
                assert inbox.keys == ["new"] * (key == "new")


def test_kafka_reads_a_topic_that_was_made_anew_from_its_start(inbox):
    for keys in (range(5), ["again"]):
        with KafkaCluster(partitions=1) as cluster:
            cluster.send(*rewards(*keys))
            with inbox.following(cluster.settings):
                assert inbox.keys[-1] == str(keys[-1])


def test_kafka_shows_its_certificate_to_a_broker_that_it_trusts(tmp_path, inbox, authority):
    """The test cluster has no TLS, so this goes as far as the handshake."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        settings = {"kind": "kafka", "url": f"kafkas://127.0.0.1:{listener.getsockname()[1]}", "topic": "t"}
        with (
            inbox.following(settings | authority, wait=False),
            context.wrap_socket(listener.accept()[0], server_side=True) as connection,
        ):
            assert connection.getpeercert()["subjectAltName"] == (("DNS", "shop.example"),)


def test_kafka_hands_its_login_to_the_client_library(tmp_path, monkeypatch):
    monkeypatch.setenv("BROKER_PASSWORD", "hunter2")
    given, stop = {}, threading.Event()

    def consumer(config):
        given.update(config)
        stop.set()
        return Consumer(config)

    login = {
        "username": "shop",
        "password_env": "BROKER_PASSWORD",
        "settings": {"sasl": {"mechanism": "SCRAM-SHA-512"}},
    }
    feed = make_feed({"kind": "kafka", "url": f"127.0.0.1:{free_port()}", "topic": "t"} | login, tmp_path)
    monkeypatch.setattr("fedbandit_agent.feeds.kafka.reader.Consumer", consumer)
    feed.follow(Recorder(tmp_path), stop)
    assert {key: value for key, value in given.items() if key.startswith(("sasl", "security", "group"))} == {
        "security.protocol": "sasl_plaintext",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "shop",
        "sasl.password": "hunter2",
        "group.id": "fedbandit-test",
    }
    assert "hunter2" not in repr(feed) + feed.address()


def test_a_kafka_login_that_fails_reads_as_one(inbox):
    with kafka_that_refuses_logins() as port:
        settings = {"kind": "kafka", "url": f"127.0.0.1:{port}", "topic": "t", "username": "u", "password": "hunter2"}
        with inbox.following(settings, wait=False):
            message = eventually(lambda: inbox.message)
    assert message.startswith("the login failed") and "Invalid username or password" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_mqtt_skips_a_backlog_that_a_killed_broker_sends_again(version, tmp_path, inbox):
    with Mosquitto(tmp_path) as broker:
        settings = broker.settings | {"version": version}
        with inbox.following(settings):
            pass
        broker.send(*rewards(*["same"] * 700))
        broker.restart()  # which saves the backlog
        with inbox.following(settings):
            assert len(inbox.keys) == 700
        broker.kill()
        broker.up()
        with inbox.following(settings):
            broker.send(*rewards("same", "last"))
            inbox.wait_for("last")
        assert len(inbox.keys) == 702


def test_mosquitto_as_the_manual_sets_it_up_keeps_its_queue_when_it_is_killed(tmp_path, inbox):
    manual = (Path(__file__).parents[3] / "docs" / "feeds.md").read_text()
    with Mosquitto(tmp_path, saving=re.search(r"(?s)```text\n(persistence.*?)```", manual)[1]) as broker:
        with inbox.following(broker.settings):
            pass
        broker.send(*rewards(*range(20)))
        broker.send(*rewards("unsubscribed"), topic="elsewhere")  # It saves after it has acknowledged.
        broker.kill()
        broker.up()
        with inbox.following(broker.settings):
            assert len(inbox.keys) == 20


def test_kafka_counts_what_the_topic_drops_while_the_feed_runs(inbox):
    """The test cluster keeps 5 MB of a partition."""
    with KafkaCluster(partitions=1) as broker:
        settings = broker.settings | {"settings": {"queued.min.messages": 1, "fetch.message.max.bytes": 100_000}}
        with inbox.following(settings):
            inbox.disk_full = True
            for key in range(200):
                broker.send(json.dumps({"key": str(key), "value": 1, "padding": "x" * 50_000}))
            inbox.disk_full = False
            inbox.wait_for("199")
    assert len(set(inbox.keys)) == len(inbox.keys) == 200 - inbox.lost_messages < 200 and "dropped" in inbox.warnings[0]


def test_kafka_is_not_caught_up_while_a_transaction_holds_messages_back(inbox, monkeypatch):
    """The test cluster has no last stable offset, so the consumer that reads committed messages is given one of 0."""
    committed, looks = threading.Event(), []

    class HeldBack(Consumer):
        def __init__(self, config):
            super().__init__(config)
            self._sees_all = config.get("isolation.level") == "read_uncommitted"

        def consume(self, *arguments):
            return super().consume(*arguments) if committed.wait(0.05) else []

        def offsets_for_times(self, partitions, timeout):
            found = super().offsets_for_times(partitions, timeout)
            looks.append(found)
            return found if self._sees_all or committed.is_set() else [TopicPartition(TOPIC, 0, 0)]

    monkeypatch.setattr("fedbandit_agent.feeds.kafka.reader.Consumer", HeldBack)
    with KafkaCluster(partitions=1) as broker:
        broker.send(*rewards("in a transaction"))
        with inbox.following(broker.settings, wait=False):
            eventually(lambda: looks)
            committed.set()
            eventually(lambda: inbox.taken_when_caught_up is not None)
    assert inbox.taken_when_caught_up == 1
