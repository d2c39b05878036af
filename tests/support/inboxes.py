"""An inbox that records what a feed gives it, and can crash or fail at the worst moment."""

import json
import threading
from contextlib import contextmanager, suppress

from fedbandit_agent.feeds import FEEDS, Inbox
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.parsing import parse
from tests.support.servers import eventually


class Crash(BaseException):
    """The process dies here."""


def rewards(*keys):
    return [json.dumps({"key": str(key), "value": 1}) for key in keys]


def make_feed(settings, folder):
    feed = parse(FEEDS[settings["kind"]], settings)
    feed.prepare(folder)
    return feed


class Recorder(Inbox):
    identity = None

    def __init__(self, folder, identity="fedbandit-test"):
        self.folder, self.identity, self.aside = folder, identity, folder / f"{identity}.aside"
        self.events, self.warnings, self.invalid, self.saved = [], [], 0, "null"
        self.taken_when_caught_up = self.message = None
        self.lost_messages = 0
        self.crash_after_saving = self.crash_before_saving = self.disk_full = False

    @property
    def keys(self):
        return [event.key for event in self.events]

    def position(self):
        return json.loads(self.saved)

    def take(self, events, position=None):
        if events and self.disk_full:
            raise FedbanditError("the disk is full")
        if events and self.crash_before_saving:
            raise Crash
        statuses = ["accepted" if event and event.value >= 0 else "invalid" for event in events]
        self.saved, self.invalid = json.dumps(position), self.invalid + statuses.count("invalid")
        self.events += [event for event in events if event and event.value >= 0]
        if events and self.crash_after_saving:
            raise Crash
        return statuses

    def caught_up(self, seconds_ago=0.0):
        if self.taken_when_caught_up is None:
            self.taken_when_caught_up = len(self.events)

    def warn(self, message):
        self.warnings.append(message)

    def lost(self, messages):
        self.lost_messages += messages

    def trouble(self, message):
        self.message = message

    def wait_for(self, key):
        eventually(lambda: key in self.keys)

    @contextmanager
    def following(self, settings, wait=True):
        """Run the feed in a thread, which it yields; by default, once the feed has caught up."""
        feed, stop = make_feed(settings, self.folder), threading.Event()
        self.taken_when_caught_up = self.message = None

        def follow():
            with suppress(Crash):
                feed.follow(self, stop)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            eventually(lambda: not wait or self.taken_when_caught_up is not None)
            yield thread
        finally:
            stop.set()
            thread.join(30)
            assert not thread.is_alive()
