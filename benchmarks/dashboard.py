"""What the dashboard costs the browser, the server and the network, for experiments of several sizes.

python -m benchmarks.dashboard
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tests.support.browser import Tab, chromium
from tests.support.servers import ServerProcess

SIZES = [(10, 10), (1000, 10), (10, 1000), (1000, 1000)]
"""Agents and arms."""
UPDATES = 5
_RECEIVED = "performance.getEntriesByType('resource').reduce((sum, entry) => sum + entry.transferSize, 0)"


def measure(browser, server: ServerProcess, agents: int, arms: int) -> str:
    name, random = f"{agents}x{arms}", np.random.default_rng(0)
    path, syncs = f"/v1/experiments/{name}", 0
    server.http.put(path, json={"arms": arms, "agents": agents}).raise_for_status()

    def report() -> None:
        nonlocal syncs
        seq, agent = divmod(syncs, agents)
        body = {"seq": seq, "counts": [50 * (seq + 1)] * arms, "means": random.random(arms).tolist()}
        server.http.post(f"{path}/agents/{agent}/sync", json=body).raise_for_status()
        syncs += 1

    for _ in range(1000):
        report()
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        tab = Tab(context)
        devtools, process = context.new_cdp_session(tab.page), psutil.Process(server.process.pid)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def spent() -> np.ndarray:
            metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
            return np.array([metrics["TaskDuration"], sum(process.cpu_times()[:2]), tab.page.evaluate(_RECEIVED)])

        def charted() -> None:
            drawn = "syncs => document.querySelector('#syncs .chart').data?.[0].y.at(-1) === syncs"
            tab.page.wait_for_function(drawn, arg=syncs, polling=50)

        start = time.perf_counter()
        tab.page.goto(f"{server.url}/#/{name}")
        tab["#arms tbody tr"].first.wait_for()
        tables = time.perf_counter() - start
        charted()
        charts, opened = time.perf_counter() - start, spent()
        for _ in range(UPDATES):
            report()
            charted()
        page, serving, received = (spent() - opened) / UPDATES
        assert not tab.faults, tab.faults
    return (
        f"{agents:>6,} {arms:>6,} {tables:>8.2f} {charts:>8.2f} {opened[0]:>8.2f} "
        f"{1000 * page:>8.0f} {1000 * serving:>9.0f} {received / 1000:>6.0f}"
    )


def main() -> None:
    print("               first visit, seconds       one update after a sync")
    print("agents   arms   tables   charts page CPU  page ms server ms     kB")
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(Path(folder), "--sync-rate", "0") as server,
        chromium() as browser,
    ):
        for agents, arms in SIZES:
            print(measure(browser, server, agents, arms), flush=True)


if __name__ == "__main__":
    main()
