"""The server's real logic in the test's own process: without HTTP (`Replica`), or on a thread (`serving`)."""

import hashlib
import json
import os
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx

from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_server.app import create_app
from fedbandit_server.jobs.service import Service
from fedbandit_server.operations import experiments, status, syncing
from fedbandit_server.serving import HttpServer
from fedbandit_server.settings import Settings
from fedbandit_server.storage.database import open_database

_ids_given = Counter()


def seeded_id():
    """An experiment's id enters its agents' draws. These depend only on the running test, so that it draws the same
    each time. Set TEST_SEED to try it on other draws."""
    test = os.environ.get("PYTEST_CURRENT_TEST")
    _ids_given[test] += 1
    return hashlib.blake2b(
        f"{os.environ.get('TEST_SEED')} {test} {_ids_given[test]}".encode(), digest_size=8
    ).hexdigest()


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


def report(seq, counts=(1, 1), means=(0.5, 0.25), **keys):
    return {"seq": seq, "counts": list(counts), "means": list(means), **keys}


class Replica(Service):
    """A service with short ways to work on the experiment "e"."""

    def __init__(self, engine, clock=time.time, new_id=seeded_id):
        super().__init__(engine, clock, new_id)

    def create(self, **keys):
        spec = parse(Spec, {"name": "e", "arms": ["a", "b"]} | keys)
        return self.call(spec.name, experiments.create, spec)

    def sync(self, agent, document, limit=None):
        """The view, or None while the meeting is open."""
        reply = self.call("e", syncing.sync, agent, parse(Report, document), limit)
        return None if isinstance(reply, syncing.Waiting) else json.loads(reply.body)

    def revise(self, **change):
        return self.call("e", experiments.revise, parse(Change, change))

    def status(self, agents=None):
        return self.call("e", status.status, agents)

    def events(self, *types):
        found = self.call("e", status.current_events)["events"]
        return [event for event in found if not types or event["type"] in types]

    def stored(self, agent):
        return self.call("e", status.stored_report, agent)


@contextmanager
def serving(db="sqlite://", clock=None, **settings):
    """A client, with the admin's token, of a server on a thread. Its `app` is the server's."""
    with open_database(db) as engine, socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(Service(engine, clock or time.time, seeded_id), Settings(**settings))
        listening = threading.Event()
        server = HttpServer(app)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=(listener, listening.set))
        thread.start()
        headers = bearer(settings.get("admin_token"))
        try:
            assert listening.wait(60)
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False) as http:
                http.app = app
                yield http
        finally:
            server.stop()
            thread.join()


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def refusal(response):
    """The kind of problem that a response is, or None for a success."""
    if response.is_success:
        return None
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.json()["type"].removeprefix("urn:fedbandit:problem:")
