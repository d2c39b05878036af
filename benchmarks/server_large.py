"""What an export and a scrape cost a server with a large experiment on SQLite, while an agent goes on syncing.

python -m benchmarks.server_large [--agents 6000] [--arms 1000]

Memory is read from /proc, so it needs Linux.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from tests.support.commands import command
from tests.support.servers import ServerProcess


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=6000)
    parser.add_argument("--arms", type=int, default=1000)
    options, random, seqs = parser.parse_args(), np.random.default_rng(0), count()
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder), "--sync-rate", "0") as server:
        process = psutil.Process(server.process.pid)
        server.http.put("/v1/experiments/e", json={"arms": options.arms}).raise_for_status()

        def sync(agent: int) -> tuple[float, int]:
            """The seconds that it waited, and its status."""
            counts, means = random.integers(1, 1000, options.arms), random.random(options.arms)
            report = {"seq": next(seqs), "counts": counts.tolist(), "means": means.tolist(), "fields": ["counts"]}
            reply = server.http.post(f"/v1/experiments/e/agents/{agent}/sync", json=report)
            return reply.elapsed.total_seconds(), reply.status_code

        def scrape(when: str) -> None:
            before, cpu, began = peak_megabytes(process.pid), sum(process.cpu_times()[:2]), time.perf_counter()
            assert f'fedbandit_agents{{experiment="e"}} {options.agents}' in server.http.get("/metrics").text
            print(
                f"scrape {when}: {time.perf_counter() - began:.2f} s, {sum(process.cpu_times()[:2]) - cpu:.2f} s of "
                f"CPU; the server's peak went from {before:.0f} to {peak_megabytes(process.pid):.0f} MB",
                flush=True,
            )

        assert {sync(agent)[1] for agent in range(options.agents)} == {200}
        scrape("after a sync")
        scrape("with no news")
        began, syncs = time.perf_counter(), []
        with subprocess.Popen(command("export", "--db", server.db, "--out", Path(folder, "export"))) as export:
            while not (ended := os.wait4(export.pid, os.WNOHANG))[0]:
                syncs.append(sync(0))
                time.sleep(0.1)
        _, status, usage = ended
        assert status == 0
        waits = [seconds for seconds, _ in syncs]
        print(
            f"export: {time.perf_counter() - began:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
            f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB; meanwhile {len(syncs)} syncs waited a median of "
            f"{statistics.median(waits):.3f} s and at most {max(waits):.2f} s, "
            f"and {sum(status != 200 for _, status in syncs)} were refused"
        )
        server.restart()
        process = psutil.Process(server.process.pid)
        scrape("after a restart")


if __name__ == "__main__":
    main()
