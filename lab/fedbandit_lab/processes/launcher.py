"""A run: one real process per agent, against a server, to the horizon."""

import contextlib
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.rows import Rows
from fedbandit_agent.sync.client import call, patiently, route
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.errors import FedbanditError, InputError

from ..results.result import TRACE, VERDICT_KEYS, Result, checkpoints
from ..results.truth import Truth
from .child import child
from .worker import JOINED, AgentResult, Job, RunServer

MAX_PROCESSES = 250
_WORKER = "from fedbandit_lab.processes.worker import main; main()"


class Run:
    """Making one checks the experiment, and starts nothing. It plays for at least `seconds`, to be watched."""

    def __init__(self, experiment: Experiment, seconds: float = 0.0) -> None:
        source, spec = experiment.playable(), experiment.spec
        assert spec.agents and spec.horizon
        experiment.policy()
        if len(spec.agents) > MAX_PROCESSES:
            raise InputError(
                f"`run` starts a process for each agent, at most {MAX_PROCESSES}; `simulate` takes {len(spec.agents):,}"
            )
        self._experiment, self._spec, self._rounds = experiment, spec, checkpoints(spec.horizon)
        self._names, self.horizon = [agent.name for agent in spec.agents], spec.horizon
        self._pace = seconds / spec.horizon
        rows = Rows.of(spec, [0])
        self._rewards = [source.open(spec, Rows.of(spec, [0], [i])) for i in range(len(self._names))]
        self._costs, self._true_best, self._supply = {0: np.zeros(rows.shape)}, None, None
        if self._rewards[0].means is not None:
            truth = Truth(spec, [([i], rewards) for i, rewards in enumerate(self._rewards)], rows.observes)
            self._true_best = truth.best(spec.horizon)
            self._costs = {t: np.broadcast_to(truth.regret_per_pull(t), rows.shape) for t in (0, *truth.change_rounds)}
        if supplies := [rewards.supply for rewards in self._rewards if rewards.supply is not None]:
            self._supply = float((np.concatenate(supplies, axis=1) * (rows.observes & rows.allowed)).sum())

    def play(
        self, server: RunServer, trace: bool = False, progress: Callable[[float], None] = lambda t: None
    ) -> Result:
        """`progress` is told the agents' average round, at least twice a second; it may raise to end the run."""
        path = route(self._spec.name)
        with contextlib.closing(Connection(server.url, server.token, server.ca)) as link:
            call(link, "PUT", path, self._spec.document())
            if call(link, "GET", path)["view"]["agents"]:
                raise InputError(
                    f"the experiment {self._spec.name!r} already has reports on {link.address}; give this run another "
                    "name, or remove that one with `fedbandit delete`"
                )
            with contextlib.ExitStack() as children:
                workers = [children.enter_context(child("-c", _WORKER)) for _ in self._names]
                results = self._conduct(workers, [self._job(i, server, trace) for i in range(len(workers))], progress)
            status = patiently(lambda: call(link, "GET", path), threading.Event())
        return self._result(results, status, trace)

    def _job(self, i: int, server: RunServer, trace: bool) -> Job:
        file = self._experiment.file
        return Job(
            server=server,
            experiment=self._spec.name,
            name=self._names[i],
            position=i,
            options=SiteOptions(file.own_policy(), file.site.min_batch, epsilon=file.epsilon),
            rewards=self._rewards[i],
            one_pass=self._experiment.one_pass,
            supply=self._supply,
            costs={t: costs[0, i] for t, costs in self._costs.items()},
            rounds=self._rounds,
            pace=self._pace,
            trace=trace,
        )

    def _conduct(
        self, workers: list["subprocess.Popen[bytes]"], jobs: list[Job], progress: Callable[[float], None]
    ) -> list[AgentResult]:
        """Start all agents at once when all have joined, and gather their results."""
        messages: queue.Queue[tuple[int, Any]] = queue.Queue()
        for i, (worker, job) in enumerate(zip(workers, jobs, strict=True)):
            threading.Thread(target=_attend, args=(worker, job, i, messages), daemon=True).start()
        results: dict[int, AgentResult] = {}
        joined, reached = 0, [0] * len(workers)
        while len(results) < len(workers):
            progress(sum(reached) / len(reached))
            try:
                i, message = messages.get(timeout=0.5)
            except queue.Empty:
                continue
            if isinstance(message, str):
                raise FedbanditError(f"the agent {self._names[i]!r} stopped: {message}")
            if isinstance(message, AgentResult):
                results[i], reached[i] = message, self.horizon
            elif message != JOINED:
                reached[i] = message
            elif (joined := joined + 1) == len(workers):
                for worker in workers:
                    _send(worker, b"!")
        return [results[i] for i in range(len(workers))]

    def _result(self, results: list[AgentResult], status: dict[str, Any], trace: bool) -> Result:
        last = self.horizon if self._supply is None else max(result.last_round for result in results)
        rounds = [t for t in self._rounds if t < last]
        curves = np.stack([result.curve for result in results])[:, [*range(len(rounds)), -1]]
        totals, known = curves.sum(0).T, self._true_best is not None
        verdict = {key: status[key] for key in VERDICT_KEYS}
        return Result(
            spec=self._spec,
            rounds=[*rounds, last],
            regrets=totals[None, 0] if known else None,
            agent_regrets=curves[None, :, -1, 0] if known else None,
            decisions=np.array([sum(result.decisions for result in results)]),
            observations=np.array([sum(result.observations for result in results)]),
            syncs=np.array([sum(result.syncs for result in results)]),
            bytes=totals[None, 1:],
            measured=True,
            verdicts=[verdict],
            true_best=self._true_best,
            trace=_merged(results) if trace else None,
        )


def _send(worker: "subprocess.Popen[bytes]", data: bytes) -> None:
    assert worker.stdin
    with contextlib.suppress(BrokenPipeError):  # its reader tells of its end
        worker.stdin.write(data)
        worker.stdin.flush()


def _attend(worker: "subprocess.Popen[bytes]", job: Job, i: int, messages: "queue.Queue[tuple[int, Any]]") -> None:
    """Hand a worker its job, and pass on its messages up to the last."""
    assert worker.stdout
    message = None
    try:
        _send(worker, pickle.dumps(sys.path) + pickle.dumps(job))
        while not isinstance(message, AgentResult | str):
            messages.put((i, message := pickle.load(worker.stdout)))
    except (EOFError, pickle.UnpicklingError):
        messages.put((i, f"its process ended with the code {worker.wait()}"))
    except Exception as error:  # a user's class may fail to pickle in any way
        messages.put((i, repr(error)))


def _merged(results: list[AgentResult]) -> Any:
    lines = unstructured_to_structured(np.concatenate([result.trace for result in results]), TRACE)
    return lines[np.lexsort((lines["agent"], lines["t"]))]
