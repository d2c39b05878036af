"""What the dashboard costs the browser, the server and the network, for experiments of several sizes.

python -m benchmarks.dashboard
"""

import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from tests.support.browser import Tab, chromium
from tests.support.proxy import Proxy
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


def idle(browser, server: ServerProcess, agents: int = 500, seconds: float = 150.0) -> str:
    """Nobody touches the page. After its first minutes no agent syncs, and then each does so once a minute."""
    path, random, found = "/v1/experiments/idle", np.random.default_rng(0), []
    server.http.put(path, json={"arms": 10, "sync": {"interval": 600}}).raise_for_status()
    syncs = (divmod(number, agents) for number in count())

    def report() -> None:
        seq, agent = next(syncs)
        body = {"seq": seq, "counts": [50 * (seq + 1)] * 10, "means": random.normal(np.arange(10), 0.2).tolist()}
        server.http.post(f"{path}/agents/{agent}/sync", json=body).raise_for_status()

    for _ in range(2 * agents):
        report()
    with Proxy(server.port) as proxy, browser.new_context() as context:
        (tab := Tab(context)).go(f"http://127.0.0.1:{proxy.port}/#/idle")
        tab.series("syncs")
        tab.page.wait_for_timeout(150_000)
        for syncing in (False, True):
            began, before = time.monotonic(), len(proxy.down)
            while (passed := time.monotonic() - began) < seconds:
                if syncing:
                    report()
                tab.page.wait_for_timeout(60_000 / agents)
            found.append((len(proxy.down) - before) * 3600 / passed / 1e6)
    return "an idle page with {} agents fetches {:.1f} MB an hour, and {:.1f} while they sync".format(agents, *found)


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
        print(idle(browser, server))


if __name__ == "__main__":
    main()
