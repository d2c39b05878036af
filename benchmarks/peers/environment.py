"""The peers' own Python environment."""

import os
import subprocess
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HERE = Path(__file__).parent
_FOLDER = _HERE.parents[1] / ".venv-peers"
_PYTHON = _FOLDER / "bin" / "python"
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_LOG_LEVEL": "ERROR"}


def install() -> None:
    if not _PYTHON.exists():
        venv.create(_FOLDER, with_pip=True)
    options = ["--quiet", "--disable-pip-version-check", "--requirement", _HERE / "requirements.txt"]
    subprocess.run([_PYTHON, "-m", "pip", "install", *options], check=True)


@contextmanager
def peer(script: str, *arguments: object) -> Iterator["subprocess.Popen[str]"]:
    """One of this folder's scripts, running there until the block ends."""
    env = os.environ | _QUIET | {"OPENBLAS_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
    command = [_PYTHON, _HERE / script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield process
        finally:
            process.kill()
