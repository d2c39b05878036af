"""A wheel holds every file that the product reads as it runs."""

import subprocess
import sys
import zipfile

import pytest

from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_has_every_file_of_the_packages(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    wanted = {
        path.relative_to(package.parent).as_posix()
        for package in ROOT.glob("[a-z]*/fedbandit*/")
        for path in package.rglob("*.*")
        if "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "fedbandit_server/dashboard/static/main.js" in wanted <= set(wheel.namelist())
