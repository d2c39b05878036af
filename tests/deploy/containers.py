"""A container's command and variables, run against the real program on this machine and on loopback."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import ROOT

DEPLOY = ROOT / "deploy"
IMAGE_ENV = dict(re.findall(r"(FEDBANDIT_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))


@contextmanager
def running(words, env, places):
    """`places` maps the container's paths and addresses to local ones, and has at least "/data"."""
    places = places | {"0.0.0.0": "127.0.0.1"}
    pattern = re.compile("|".join(map(re.escape, sorted(places, key=len, reverse=True))))

    def local(text):
        return pattern.sub(lambda found: str(places[found[0]]), text)

    Path(places["/data"]).mkdir(exist_ok=True)
    variables = {name: local(value) for name, value in (IMAGE_ENV | env).items()}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(list(map(local, words)), env=variables, cwd=places["/data"]) as process:
        try:
            yield process
        finally:
            process.kill()


def exit_status(words, env, places):
    with running(words, env, places) as process:
        return process.wait(120)
