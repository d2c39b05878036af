"""A throwaway server process on loopback, for `run` and `demo`."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fedbandit_lab.processes.child import child
from fedbandit_protocol.errors import FedbanditError


class LocalServer:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process

    def address(self) -> str:
        """Wait until it listens."""
        assert self.process.stdout
        if found := re.search(r"http://[\d.]+:\d+", self.process.stdout.readline().decode()):
            return found[0]
        raise FedbanditError("the server did not start")

    def check(self) -> None:
        if self.process.poll() is not None:
            raise FedbanditError(f"the server stopped, with the code {self.process.returncode}")


@contextmanager
def local_server(port: int = 0) -> Iterator[LocalServer]:
    """It takes none of the FEDBANDIT_* settings, which are meant for a real server."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FEDBANDIT_")}
    with tempfile.TemporaryDirectory(prefix="fedbandit-") as folder:
        options = ["--port", str(port), "--db", f"sqlite:///{folder}/run.db", "--sync-rate", "0", "--quiet"]
        with child("-m", "fedbandit", "serve", *options, "--until-stdin-closes", env=env) as process:
            yield LocalServer(process)
