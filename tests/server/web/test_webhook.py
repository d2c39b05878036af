import base64
import hashlib
import hmac
import time

import pytest

from tests.support.commands import fedbandit
from tests.support.receivers import receiving
from tests.support.servers import ServerProcess, eventually
from tests.support.services import report

KEY = b"k" * 32
SECRET = {"FEDBANDIT_WEBHOOK_SECRET": "whsec_" + base64.b64encode(KEY).decode()}


def add_arm(server, arm):
    server.http.post("/v1/experiments/e/revisions", json={"add_arms": [arm]}).raise_for_status()


def test_an_event_is_signed_stays_text_and_outlasts_a_refusal_and_a_restart(tmp_path):
    with receiving() as receiver, ServerProcess(tmp_path, "--webhook", receiver.url, env=SECRET) as server:
        receiver.status = 503
        server.http.put("/v1/experiments/e", json={"arms": 2})
        add_arm(server, "<!channel> & *all*")
        eventually(lambda: "will be sent again" in server.log)
        server.stop()
        receiver.status = 200
        server.start()
        [(headers, body)], [event] = eventually(lambda: receiver.taken), receiver.events()
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert (
            headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, hashlib.sha256)).decode()
        )
        assert event["text"] == "e: Revision 2: add arms '&lt;!channel&gt; &amp; *all*'." and event["mrkdwn"] is False
        [listed] = server.http.get("/v1/experiments/e/events").json()["events"]
        assert listed["id"] == event["id"] == headers["webhook-id"] and "<!channel>" in listed["text"]
        assert "a-secret-path" not in server.log


@pytest.mark.slow
def test_one_replica_sends_each_event_and_a_receiver_that_hangs_delays_no_sync(tmp_path, db):
    with receiving() as receiver:
        first, second = (ServerProcess(tmp_path, db=db, env={"FEDBANDIT_WEBHOOK": receiver.url}) for _ in range(2))
        with first, second:
            receiver.open.clear()
            first.http.put("/v1/experiments/e", json={"arms": 2})
            for number in range(20):
                add_arm((first, second)[number % 2], f"arm {number}")
            eventually(lambda: receiver.posts == 2)
            for server in (first, second):
                assert server.http.post("/v1/experiments/e/agents/x/sync", json=report(1)).is_success
            assert receiver.posts == 2
            receiver.open.set()
            eventually(lambda: len(receiver.taken) >= 20)
            time.sleep(1)
            assert len({event["id"] for event in receiver.events()}) == receiver.posts == 20


def test_an_absence_is_sent_although_nobody_syncs_or_asks(tmp_path):
    with receiving() as receiver, ServerProcess(tmp_path, "--webhook", receiver.url) as server:
        server.http.put("/v1/experiments/e", json={"arms": 2, "sync": {"interval": 0.3}})
        server.http.post("/v1/experiments/e/agents/x/sync", json=report(1))
        server.restart()
        assert eventually(receiver.events)[0]["type"] == "agents_absent"


@pytest.mark.parametrize(
    ("url", "secret", "cause"), [("hooks.local/x", "", "http://"), ("http://127.0.0.1:1", "!", "base64")]
)
def test_a_webhook_that_cannot_work_is_refused_at_the_start(url, secret, cause, tmp_path):
    done = fedbandit("serve", "--webhook", url, status=2, env={"FEDBANDIT_WEBHOOK_SECRET": secret}, cwd=tmp_path)
    assert cause in done.stderr
