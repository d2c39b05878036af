"""The `fedbandit` command as a real process."""

import csv
import itertools
import json
import os
import re
import signal
import subprocess
import sys

import httpx

_numbers = itertools.count()


def command(*arguments):
    return [sys.executable, "-m", "fedbandit", *map(str, arguments)]


def fedbandit(*arguments, status=0, env=None, **options):
    """Run it to its end, which must come with this status and no traceback."""
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=300, env=os.environ | (env or {}), **options
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def write_file(path, **keys):
    """An experiment file; dicts become inline tables."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)

    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    return path


def read_trace(out):
    """decisions.csv as (t, agent, arm, reward or None)."""
    with (out / "decisions.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [(int(r["t"]), r["agent"], r["arm"], float(r["reward"]) if r["reward"] else None) for r in rows]


def read_result(out):
    return json.loads((out / "result.json").read_text())


class Background:
    """A command that runs beside the test. Leaving the `with` block kills it."""

    def __init__(self, folder, *arguments, env=None, **options):
        self.arguments, self._env, self._options = arguments, os.environ | (env or {}), options
        self._log = folder / f"command-{next(_numbers)}.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command(*self.arguments), stdout=subprocess.PIPE, stderr=log, text=True, env=self._env, **self._options
            )

    def wait(self):
        """Its exit status; what it printed is then in `output`."""
        if not self.process.stdout.closed:
            self.output = self.process.communicate(timeout=240)[0]
        assert "Traceback" not in self.log, self.log
        return self.process.returncode

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def restart(self):
        self.stop(signal.SIGKILL)
        self.start()

    @property
    def log(self):
        return self._log.read_text()


class Sidecar(Background):
    """`fedbandit agent ... --listen`, on a free port at first and on the same one after a restart."""

    def __init__(self, folder, *arguments, **options):
        super().__init__(folder, "agent", *arguments, "--listen", "127.0.0.1:0", **{"cwd": folder} | options)
        self.http = httpx.Client(timeout=60, trust_env=False)

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()

    def start(self):
        super().start()
        found = re.search(r"http://(\S+)", self.process.stdout.readline())
        if not found:
            raise AssertionError(f"the sidecar ended with {self.wait()}:\n{self.log}")
        self.url = self.http.base_url = found[0]
        self.arguments = (*self.arguments[:-1], found[1])

    def post(self, path, body):
        return self.http.post(path, json=body).raise_for_status().json()

    def status(self):
        return self.http.get("/v1/status").raise_for_status().json()
