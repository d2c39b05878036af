"""A real `fedbandit serve` process that a test can kill and start again."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import httpx


def eventually(condition, seconds=60):
    """The condition's first true result."""
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, f"still not true after {seconds} s"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ServerProcess:
    """`with ServerProcess(tmp_path, "file.toml", "--sync-rate", "0", admin_token="x") as server: server.url`

    Its database is `db`, or else a SQLite file in the folder. `server.http` is a client with the admin's token.
    """

    def __init__(self, folder, *arguments, db=None, admin_token=None, env=None, verify=True):
        self.folder, self.arguments, self.verify = folder, [str(argument) for argument in arguments], verify
        self.db = db or f"sqlite:///{folder / 'server.db'}"
        self.headers = {"authorization": f"Bearer {admin_token}"} if admin_token else {}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FEDBANDIT_")}
        self.env = inherited | ({"FEDBANDIT_ADMIN_TOKEN": admin_token} if admin_token else {}) | (env or {})
        self.log_path = folder / f"server-{id(self)}.log"
        self.port, self.process = 0, None

    def __enter__(self):
        self.start()
        self.http = httpx.Client(
            base_url=self.url, headers=self.headers, verify=self.verify, timeout=60, trust_env=False
        )
        return self

    def __exit__(self, *_):
        self.http.close()
        self.kill()

    def start(self):
        """Start it and wait until it listens: on a free port at first, and on the same one from then on."""
        options = ["--port", str(self.port), "--db", self.db, "--until-stdin-closes"]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "fedbandit", "serve", *options, *self.arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self.env,
                text=True,
            )
        found = re.search(r"https?://\S+:(\d+)", self.process.stdout.readline())
        if not found:
            self.kill()
            raise AssertionError(f"the server did not start:\n{self.log}")
        self.url, self.port = found[0], int(found[1])

    def kill(self):
        return self.stop(signal.SIGKILL)

    def stop(self, how=signal.SIGTERM):
        """Signal it, and give its exit status."""
        self.process.send_signal(how)
        status = self.process.wait(60)
        self.process.stdin.close()
        self.process.stdout.close()
        return status

    def restart(self):
        """SIGKILL, and a new process on the same port and database."""
        self.kill()
        self.start()

    @property
    def log(self):
        return self.log_path.read_text()
