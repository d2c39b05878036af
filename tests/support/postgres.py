"""A real, throwaway PostgreSQL on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.needs import program
from tests.support.servers import eventually, free_port


class Postgres:
    """`with Postgres() as postgres: url = postgres.new_database()`"""

    def __init__(self):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._initdb, self._postgres = program("initdb", *folders), program("postgres", *folders)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._numbers = itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fedbandit-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        options = ["-U", "fedbandit", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._initdb, "-D", "data", *options], check=True, capture_output=True, **self.as_user())
        self.port = free_port()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-c", "unix_socket_directories="]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([self._postgres, "-D", "data", *options], stderr=log, **self.as_user())
        eventually(self._answers)

    def stop(self):
        """Stop at once, with no checkpoint, so that the next start recovers as from a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://fedbandit@127.0.0.1:{self.port}/{database}"

    def as_user(self):
        return {"user": self._user, "cwd": self.folder}

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
