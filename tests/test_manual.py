"""The manual's commands work as written, and its links and lists are whole."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

from fedbandit.main import build_app
from fedbandit_protocol.errors import PROBLEMS
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import FIELDS
from tests.support.needs import ROOT, program
from tests.support.servers import free_port

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def follow(page, folder, skip=0):
    """Type a page's shell blocks into one shell, with free ports in place of the page's, and give the output."""
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", read(page))[skip:])
    ports = {port: str(free_port()) for port in ("8000", "8101", "8102")}
    script = re.sub("|".join(ports), lambda found: ports[found[0]], script)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(program("curl")).parent), os.environ["PATH"]])
    server = f"export FEDBANDIT_PORT={ports['8000']} FEDBANDIT_SERVER=http://127.0.0.1:{ports['8000']}"
    script = script.replace("fedbandit serve", f"{server}; fedbandit serve")
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", f"{script}\njobs -p | xargs -r kill; wait"],
            cwd=folder,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait(300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    text = (folder / "output").read_text()
    assert shell.returncode == 0 and "Traceback" not in text, text
    return text


@pytest.mark.slow
def test_the_readmes_live_experiment(tmp_path):
    output = follow("README.md", tmp_path, skip=1)  # the first block installs, and runs these tests
    assert '{"status":"accepted"}' in output and "leads, but there is no winner yet" in output


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    output = follow("docs/tutorial.md", tmp_path)
    assert "'green' wins" in output


@pytest.mark.slow
def test_testing_a_page(tmp_path):
    output = " ".join(follow("docs/testing.md", tmp_path).split())
    assert "so either is safe to ship" in output and "The groups of 'device' surely differ" in output
    assert "phone" in (tmp_path / "groups.csv").read_text()


@pytest.mark.slow
def test_routing_traffic(tmp_path):
    output = " ".join(follow("docs/routing.md", tmp_path).split())
    assert "'stripe' is failing at the site 'us'" in output and '"type":"arm_failing"' in output


@pytest.mark.slow
def test_studying_a_policy(tmp_path):
    assert "greedy:Greedy,epsilon=0.02" in follow("docs/lab.md", tmp_path)
    assert (tmp_path / "results" / "regret.png").exists()


@pytest.mark.slow
def test_keeping_data_private(tmp_path):
    output = follow("docs/privacy.md", tmp_path)
    assert "ε = 1" in output and "'new' wins" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_command_with_its_options():
    def commands(group, prefix=""):
        for name, command in group.commands.items():
            yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]

    for name, command in commands(typer.main.get_command(build_app())):
        row = re.search(rf"(?m)^\| `{name}[ `].*", read("docs/reference.md"))[0].replace("★", "--server --token --ca")
        shown = {option for p in command.params if not getattr(p, "hidden", 0) for option in p.opts if "--" in option}
        assert set(re.findall(r"--[a-z-]+", row)) == shown, name


def test_the_architecture_page_names_real_files_and_shows_the_tested_statistic():
    page = read("docs/architecture.md")
    files = [str(path) for path in ROOT.glob("[a-z]*/**/*.py")]
    assert not [name for name in re.findall(r"`([\w/]+\.py)`", page) if not any(f.endswith(f"/{name}") for f in files)]
    assert re.search(r"(?s)```python\n(.*?)```", page)[1] in read("tests/support/largest.py")


def test_the_protocol_page_has_every_field_and_problem():
    page = read("docs/protocol.md")
    assert not [name for name in (*Report.model_fields, *FIELDS, *PROBLEMS) if f"`{name}`" not in page]
