"""A world in which nothing happens unless the seeded scheduler says so. Threads are greenlets that it resumes."""

import random
from collections import Counter

from greenlet import getcurrent, greenlet

from fedbandit_agent.errors import StateError
from fedbandit_agent.storage.state import State

_MOST_STEPS = 20_000


class Violation(AssertionError):
    """The product broke a promise."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


class Thread(greenlet):
    def __init__(self, process, work):
        super().__init__(work)
        self.process, self.until = process, None


class World:
    """`rates` gives each fault its chance at every opportunity; a fault that it leaves out never happens."""

    def __init__(self, seed):
        self.random, self.rates = random.Random(seed), {}
        self.story, self.happened = [], Counter()
        self.threads, self.disk_full_until = [], {}
        self.now = 0.0
        """The agents' clock, which moves on with each step."""

    def tell(self, line):
        self.story.append(line)

    def note(self, event, detail=""):
        self.happened[event] += 1
        self.tell(f"{event.upper()} {detail}")

    def strikes(self, fault, detail=""):
        if struck := self.random.random() < self.rates.get(fault, 0):
            self.note(fault, detail)
        return struck

    def pause(self, until=None):
        """In a thread: let anything else happen, at least until the condition holds."""
        thread = getcurrent()
        if isinstance(thread, Thread) and thread.process.alive:
            thread.until = until
            thread.parent.switch()

    def run(self, network, meddle, done):
        """Take steps until `done`. Before each, `meddle` may do harm."""
        for _ in range(_MOST_STEPS):
            if done():
                return
            self.now += 1
            meddle()
            self.threads = [thread for thread in self.threads if thread.process.alive and not thread.dead]
            ready = [thread.switch for thread in self.threads if thread.until is None or thread.until()]
            if choices := ready + [network.step] * network.busy:
                self.random.choice(choices)()
        raise Violation(f"no end after {_MOST_STEPS:,} steps")


class Lock:
    """In place of a thread's lock: another thread may get in first."""

    def __init__(self, world):
        self._world, self._held = world, False

    def __enter__(self):
        if self._held or self._world.random.random() < 0.3:
            self._world.pause(lambda: not self._held)
        self._held = True

    def __exit__(self, *_):
        self._held = False


class Crash(BaseException):
    """Unwinds a thread of a process that was killed."""


class Process:
    """One run of an agent. With a folder, it keeps its real state there."""

    def __init__(self, world, label, folder):
        self.world, self.label, self.alive, self._threads = world, label, True, []
        self.state = folder and _State(self, folder)

    def new_lock(self):
        return Lock(self.world)

    def spawn(self, work):
        def until_killed():
            try:
                work()
            except Crash:
                self.end()

        self._threads.append(Thread(self, until_killed))
        self.world.threads.append(self._threads[-1])

    def end(self):
        """From now on, nothing that it does has any effect."""
        if self.alive:
            self.alive = False
            if self.state:
                self.state.close()

    def unwind(self):
        """From outside its threads: end it, and free them."""
        self.end()
        for thread in self._threads:
            thread.throw()


class _State(State):
    def __init__(self, process, folder):
        super().__init__(folder, "e")
        self._process, self._given_folder = process, folder
        self._db.execute("PRAGMA synchronous = OFF")  # processes die here, but the machine does not

    def commit(self, *arguments):
        self._risk("crash before a save")
        if (world := self._process.world).now < world.disk_full_until.get(self._given_folder, 0):
            raise StateError("the disk is full")
        super().commit(*arguments)
        self._risk("crash after a save")

    def _risk(self, fault):
        process = self._process
        process.world.pause()
        if not process.alive or process.world.strikes(fault, process.label):
            raise Crash
