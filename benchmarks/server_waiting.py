"""The server's memory while many lockstep agents wait for the last one, each on a connection of its own.

python -m benchmarks.server_waiting [--agents 2000]
"""

import argparse
import json
import resource
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.servers import ServerProcess, eventually

from .server_bare import ARMS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=2000)
    agents = parser.parse_args().agents
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    body = json.dumps({"seq": 0, "counts": [1] * ARMS, "means": [arm / 7 for arm in range(ARMS)]})
    with ExitStack() as stack:
        server = stack.enter_context(ServerProcess(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        process = psutil.Process(server.process.pid)
        server.http.put("/v1/experiments/e", json={"arms": ARMS, "agents": agents + 1, "horizon": 10})
        idle = process.memory_info().rss

        def report(agent: int) -> socket.socket:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
            head = f"POST /v1/experiments/e/agents/{agent}/sync HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}"
            connection.sendall(f"{head}\r\n\r\n{body}".encode())
            return connection

        connections = [report(agent) for agent in range(agents)]
        eventually(lambda: f"\nfedbandit_waiting_agents {agents}.0" in server.http.get("/metrics").text)
        waiting, start = process.memory_info().rss, time.perf_counter()
        connections.append(report(agents))
        answered = sum(connection.recv(4096).startswith(b"HTTP/1.1 200") for connection in connections)
        seconds = time.perf_counter() - start
    print(f"idle: {idle / 1e6:.0f} MB; with {agents:,} agents waiting: {waiting / 1e6:.0f} MB")
    print(f"{answered:,} of {agents + 1:,} had their view {seconds:.2f} s after the last one reported")


if __name__ == "__main__":
    main()
