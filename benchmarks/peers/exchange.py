"""The same FedUCB-UE exchange on fedbandit and on Flower."""

import json
import signal
import statistics
from contextlib import ExitStack

from benchmarks import lockstep
from benchmarks.lockstep import AGENTS, CENTRES, EVERY, Costs
from tests.support.proxy import Proxy
from tests.support.servers import eventually, free_port, listening

from .environment import peer

TURNS = 3
_TITLES = ["Meetings a second", "Server CPU per sync, µs", "Bytes per sync", "Memory per agent, MB"]


def on_flower(counted: bool = False) -> Costs:
    port, shape = free_port(), (AGENTS, EVERY, json.dumps(CENTRES))
    with ExitStack() as running:
        proxy = running.enter_context(Proxy(port)) if counted else None
        server = running.enter_context(peer("on_flower.py", "server", port, *shape))
        eventually(lambda: listening(port))
        address = proxy.port if proxy else port
        pids = [running.enter_context(peer("on_flower.py", i, address, *shape)).pid for i in range(AGENTS)]
        running.callback(server.send_signal, signal.SIGSTOP)  # or it reports its killed agents as failed

        def reach(meeting: int) -> int:
            return next(closed for closed in map(int, server.stdout) if closed >= meeting)

        return lockstep.costs(reach, server.pid, pids, proxy)


def compare() -> None:
    sides = lockstep.measure, on_flower
    turns = [[side() for side in sides] for _ in range(TURNS)]
    ours, theirs = (
        Costs(*map(statistics.median, zip(*runs, strict=True)))._replace(bytes=side(counted=True).bytes)
        for side, runs in zip(sides, zip(*turns, strict=True), strict=True)
    )
    print("\n| | fedbandit | Flower | Ratio |\n|---|---|---|---|")
    for title, our, their in zip(_TITLES, ours, theirs, strict=True):
        print(f"| {title} | {our:,.0f} | {their:,.0f} | {our / their:.2f} |")
