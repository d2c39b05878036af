"""What some tests need from the machine."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
quick = False
"""Whether this is a run with --quick, which uses no other program."""


def program(name, *folders):
    """The path of a program. Its absence skips the test, or fails it under CI."""
    if quick:
        pytest.skip(f"--quick does without {name}")
    search = [str(ROOT / ".tools" / "bin"), os.environ["PATH"], "/usr/sbin", *map(str, folders)]
    path = shutil.which(name, path=os.pathsep.join(search))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def node_packages():
    """The folder that `.ci/tools` installs OpenFeature's packages for Node into."""
    if not (folder := ROOT / ".tools" / "node").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenFeature's provider for Node is not installed")
    return folder


def shared_data(name):
    """A real data set, kept beside the checkout because it is not ours to distribute."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the data set {name} is not beside the checkout")
    return path
