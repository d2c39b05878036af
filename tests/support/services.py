"""The server's real logic in the test's own process: without HTTP (`Replica`), or on a thread (`serving`)."""

import json
import socket
import threading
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


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


def report(seq, counts=(1, 1), means=(0.5, 0.25), **keys):
    return {"seq": seq, "counts": list(counts), "means": list(means), **keys}


class Replica(Service):
    """A service with short ways to work on the experiment "e"."""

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
        app = create_app(Service(engine, clock) if clock else Service(engine), Settings(**settings))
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
