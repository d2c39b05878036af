"""One agent process of a local run. It takes its job from standard input, and ends when that closes.

Messages are pickles, between this process and the launcher that started it: in come the launcher's `sys.path`, the
`Job`, and the word to begin; out go `JOINED`, the rounds played now and then, and an `AgentResult` or an error's text.
"""

import logging
import os
import pickle
import sys
import threading
import time
from array import array
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.pulling.player import Pulls
from fedbandit_agent.pulling.puller import Puller
from fedbandit_agent.site.setup import Setup
from fedbandit_agent.sources import Rewards
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.arrays import NO_ARM, Array
from fedbandit_protocol.errors import FedbanditError

JOINED = -1
_SHORTEST_SLEEP = 0.05


@dataclass(frozen=True)
class RunServer:
    """The server of a run, and how to speak to it."""

    url: str
    token: str | None = field(default=None, repr=False)
    ca: Path | None = None
    plain: bool = False


@dataclass(frozen=True)
class Job:
    server: RunServer
    experiment: str
    name: str
    position: int
    """Its place among the agents. Only the first passes on warnings, which all of them would give."""
    options: SiteOptions
    rewards: Rewards
    one_pass: bool
    supply: float | None
    """All agents' rewards together, if they run out."""
    costs: dict[int, Array]
    """The regret of one pull of each arm, by the round from which it holds."""
    rounds: list[int]
    """The checkpoints."""
    pace: float
    """The fewest seconds that a pull takes, on average."""
    trace: bool


@dataclass(frozen=True)
class AgentResult:
    last_round: int
    curve: Array
    """Regret, bytes up and bytes down at each checkpoint."""
    trace: Array
    """A row for each decision, with the fields of `TRACE`."""
    decisions: int
    observations: float
    syncs: int


class _Record:
    """The agent's regret and bytes at each checkpoint, and its trace. It also keeps the agent to the job's pace."""

    def __init__(self, job: Job, link: Connection, out: BinaryIO) -> None:
        self._job, self._link, self._out = job, link, out
        self._costs, self._changes = job.costs[0], deque(list(job.costs)[1:])
        self._regret_before, self._pulls = 0.0, [0] * len(self._costs)
        """Up to when the costs last changed, and since."""
        self.curve: list[tuple[float, int, int]] = []
        self.trace, self._visitors_regret = array("d"), 0.0
        self.t, self._due = 0, time.monotonic()

    def __call__(self, pulls: Pulls) -> None:
        for t, arm, reward in zip(
            pulls.rounds, pulls.arms.ravel().tolist(), pulls.rewards.ravel().tolist(), strict=True
        ):
            self._note(t, arm, reward)

    def _note(self, t: int, arm: int, reward: float) -> None:
        if t > self._job.rounds[len(self.curve)]:
            self.reach(t)
            _tell(self._out, t)
        while self._changes and t >= self._changes[0]:
            self._regret_before, self._pulls = self._regret(), [0] * len(self._costs)
            self._costs = self._job.costs[self._changes.popleft()]
        if arm != NO_ARM:
            self.t = t
            self._pulls[arm] += 1
            if self._job.trace:
                self.trace.extend((t, self._job.position, arm, reward))
        if self._job.rewards.regret is not None:
            self._visitors_regret = self._job.rewards.regret.item()
        self._due += self._job.pace
        if (early := self._due - time.monotonic()) > _SHORTEST_SLEEP:
            time.sleep(early)

    def reach(self, t: float) -> None:
        """Fill in the checkpoints before round t."""
        passed = sum(point < t for point in self._job.rounds[len(self.curve) :])
        self.curve += [(self._regret(), self._link.bytes_up, self._link.bytes_down)] * passed

    def _regret(self) -> float:
        if self._job.rewards.regret is not None:
            return self._visitors_regret
        return self._regret_before + float((np.array(self._pulls) * self._costs).sum())


def _tell(out: BinaryIO, message: Any) -> None:
    pickle.dump(message, out)
    out.flush()


def _work(job: Job, orders: BinaryIO, out: BinaryIO) -> AgentResult:
    link = Connection(job.server.url, job.server.token, job.server.ca)
    puller = Puller(Setup(job.experiment, job.name, link, None, job.options, job.server.plain))
    begin = threading.Event()
    threading.Thread(target=_obey, args=(orders, begin), daemon=True).start()
    puller.join()
    _tell(out, JOINED)
    begin.wait()
    record = _Record(job, link, out)
    last = puller.play(lambda learner: job.rewards, job.one_pass, record, job.supply)
    record.reach(np.inf)
    site = puller.site
    return AgentResult(
        last_round=record.t if last is None else last,
        curve=np.array(record.curve),
        trace=np.array(record.trace).reshape(-1, 4),
        decisions=site.experiment.decider.decided,
        observations=site.experiment.learner.tally.counts.sum(),
        syncs=site.session.syncs,
    )


def _obey(orders: BinaryIO, begin: threading.Event) -> None:
    if orders.read(1):
        begin.set()
        orders.read()
    os._exit(1)


def main() -> None:
    # A user's policy or source gets the standard streams that it would expect, and cannot disturb the messages.
    orders, out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        sys.path[:] = pickle.load(orders)
        job = pickle.load(orders)
    except (EOFError, pickle.UnpicklingError):
        return
    logging.basicConfig(level=logging.WARNING if job.position == 0 else logging.ERROR, format="warning: %(message)s")
    try:
        result: AgentResult | str = _work(job, orders, out)
    except FedbanditError as error:
        result = str(error)
    except BrokenPipeError:
        os._exit(1)
    _tell(out, result)
    sys.stdout.flush()
    os._exit(0)  # the thread that reads the orders would hold up a normal exit
