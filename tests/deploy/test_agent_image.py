"""The agent's image has the packages that an agent imports, and no others."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.containers import DEPLOY
from tests.support.needs import ROOT

LISTED = [line for line in (DEPLOY / "agent-requirements.txt").read_text().splitlines() if not line.startswith("#")]
LEFT_TO_THE_USER = {"pyarrow", "python-calamine"}
THROUGH_UVICORN = {"httptools", "uvloop"}


def test_it_lists_what_an_agent_imports_at_the_projects_versions():
    own = ("fedbandit", "fedbandit_agent", "fedbandit_protocol", "fedbandit_server", "fedbandit_lab")
    graph = grimp.build_graph(*own, include_external_packages=True, cache_dir=None)
    entries = {"fedbandit.main", "fedbandit.commands.agent", "fedbandit.commands.drain"}
    entries |= graph.find_descendants("fedbandit_agent")
    imported = {name.partition(".")[0] for entry in entries for name in graph.find_upstream_modules(entry)}
    assert imported.isdisjoint(own[3:])
    homes = packages_distributions()
    needed = {canonicalize_name(homes[name][0]) for name in imported - {*own, *sys.stdlib_module_names}}
    assert {Requirement(line).name for line in LISTED} == (needed - LEFT_TO_THE_USER) | THROUGH_UVICORN
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert set(LISTED) <= {*project["dependencies"], *extras["kafka"], *extras["mqtt"]}


def test_without_the_other_packages_the_command_offers_what_it_has():
    def run(argument):
        script = "import sys; sys.modules.update(fedbandit_server=None, fedbandit_lab=None); import fedbandit.__main__"
        return subprocess.run([sys.executable, "-c", script, argument], capture_output=True, text=True, timeout=60)

    helped, refused = run("--help"), run("serve")
    assert helped.returncode == 0 and "drain" in helped.stdout and "simulate" not in helped.stdout
    assert refused.returncode == 2 and "`serve` is in the full one" in refused.stderr
