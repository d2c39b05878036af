"""The earlier releases, from git history."""

import os
import shutil
import subprocess

import pytest

from .needs import ROOT

COMMITS = {"0.1.0": "c314666", "0.2.0": "3651805"}


def git_archive(release, path, *what):
    """Write the release's files, or only some, to a tar or zip file."""
    command = ["git", "-C", ROOT, "archive", "--prefix=fedbandit/", "-o", path, COMMITS[release], *what]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the git history lacks {COMMITS[release]}")
    return path
