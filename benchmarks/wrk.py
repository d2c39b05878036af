"""Load from wrk, and the CPU time that it costs the processes under test."""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil


class Load(NamedTuple):
    requests: int
    seconds: float
    cpu: list[float]
    """Seconds of CPU, for each of the watched processes with its children."""

    @property
    def rate(self) -> float:
        return self.requests / self.seconds

    def microseconds(self, process: int = 0) -> float:
        """CPU time per request."""
        return 1e6 * self.cpu[process] / self.requests


def cpu_seconds(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(sum(member.cpu_times()[:4]) for member in [process, *process.children(recursive=True)])


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median and the range."""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def run_wrk(url: str, script: str, pids: Sequence[int], seconds: int = 3, connections: int = 64) -> Load:
    """Run a Lua script on one thread. Any answer but a success ends the benchmark, as it would not be the real work."""
    if shutil.which("wrk") is None:
        sys.exit("this benchmark needs wrk")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "load.lua")
        path.write_text(script)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(path), url]
        before = [cpu_seconds(pid) for pid in pids]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        cpu = [cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)]
    done = re.search(r"(\d+) requests in ([\d.]+)s", output)
    if done is None or "Non-2xx" in output or "Socket errors" in output:
        sys.exit(f"some requests failed:\n{output}")
    return Load(int(done[1]), float(done[2]), cpu)
