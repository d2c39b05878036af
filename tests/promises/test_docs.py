"""The names, commands, files and routes that a release's docs show still work, and so do those of today's."""

import ast
import inspect
import re
import shlex
import tomllib
import zipfile

import pytest
import typer.main

import fedbandit
from fedbandit.main import build_app
from fedbandit_agent.config.site_file import site_file_of
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from tests.support.needs import ROOT
from tests.support.releases import COMMITS, git_archive
from tests.support.services import serving

CLASSES = fedbandit.Agent, fedbandit.Client, fedbandit.Policy, fedbandit.Situation


@pytest.fixture(scope="module", params=["today", *COMMITS])
def docs(request, tmp_path_factory):
    """All pages as one text."""
    if request.param == "today":
        return "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
    path = git_archive(request.param, tmp_path_factory.mktemp("docs") / "docs.zip", "README.md", "docs")
    with zipfile.ZipFile(path) as archive:
        return "\n".join(archive.read(name).decode() for name in archive.namelist() if name.endswith(".md"))


def blocks(docs, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", docs)


def test_every_command_takes_the_options_that_it_is_shown_with(docs):
    typed = re.findall(
        r"(?m)(?:^|; |\$\(|`)fedbandit ([a-z][^`#|&;)\n]*)", "".join(blocks(docs, "sh")).replace("\\\n", "")
    )
    typed += re.findall(r"`fedbandit ([a-z][^`]*)`", docs)
    table = docs[docs.index("| Command | Does |") :].partition("\n\n")[0]
    typed += [
        f"{name} {' '.join(re.findall('`(--[a-z-]+)`', rest))}"
        for name, rest in re.findall(r"(?m)^\| `(.*?)`(.*)", table)
    ]
    assert len(typed) > 40
    root = typer.main.get_command(build_app())
    for line in typed:
        command, words = root, shlex.split(line)
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        known = {"--help", *(option for parameter in command.params for option in parameter.opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_every_name_is_exported_and_every_call_fits_its_signature(docs):
    python = "".join(blocks(docs, "python"))
    names = re.findall(r"(?:`|^|= )fedbandit\.([A-Za-z]+)", docs, re.M) + re.findall(
        r"from fedbandit import (\w+)", python
    )
    names += re.findall(r"(?m)^\| `([A-Z]\w+)` \|", docs[docs.index("| Class | Raised when |") :].partition("\n\n")[0])
    assert set(names) - {"policies", "db"} <= set(fedbandit.__all__) and "InputError" in names

    signatures = re.findall(r"(?ms)^([A-Za-z]+)\((\w+, .*?)\)$", python) + re.findall(r"(?m)^\| `(\w+)\((.*?)\)`", docs)
    signatures = [(name, parameters) for name, parameters in signatures if name != "print"]
    assert len(signatures) > 8
    for name, parameters in signatures:
        found = [getattr(owner, name) for owner in (fedbandit, *CLASSES) if hasattr(owner, name)]
        assert any(takes(function, parameters) for function in found), f"{name}({parameters})"


def takes(function, parameters):
    """Whether it has the parameters, with those places and defaults. In the docs, `a=` and `a=…` give no default."""
    shown = ast.parse(f"def f({re.sub(r'=…?(?=,|$)', '=...', parameters)}): pass").body[0].args
    real = {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}
    defaults = dict(zip(shown.args[::-1], shown.defaults[::-1], strict=False))
    defaults |= dict(zip(shown.kwonlyargs, shown.kw_defaults, strict=True))
    places = [argument.arg for argument in shown.args if ast.unparse(defaults.get(argument, argument)) != "..."]
    return list(real)[: len(places)] == places and all(
        argument.arg in real and ast.literal_eval(default) in (..., real[argument.arg].default)
        for argument, default in defaults.items()
    )


def test_every_experiment_file_is_read(docs, tmp_path):
    """A block without `arms` is a part of a file, of which only the site's own sections can be checked."""
    files = [tomllib.loads(text) for text in blocks(docs, "toml")]
    assert len(files) > 5
    for keys in files:
        if isinstance(keys.get("policy", {}).get("prior"), str):
            del keys["policy"]["prior"]  # an earlier experiment's file
        file = site_file_of(tmp_path / "e.toml", "", {"name": "e"} | keys)
        if "arms" in keys:
            parse(Spec, file.keys)


def test_every_route_of_the_server_answers(docs):
    table = docs[docs.index("| Route | Does | Also opened by |") :].partition("\n\n")[0]
    routes = re.findall(r"`(GET|PUT|POST|DELETE) ([^`]+)`", table)
    assert len(routes) > 15
    with serving() as client:
        for method, path in routes:
            client.put("/v1/experiments/e", json={"arms": 2}).raise_for_status()
            reply = client.request(method, path.replace("…", "/v1/experiments/e"), params={"wait": 0})
            assert reply.is_success or not reply.json()["type"].endswith(("not-found", "method-not-allowed")), path


def test_todays_python_examples_run(shared_server, tmp_path, monkeypatch):
    docs = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("live-rewards.md", "analysis.md"))
    examples = [text for text in blocks(docs, "python") if "import" in text or "client" in text]
    shared_server.http.put("/v1/experiments/buttons", json={"arms": 2}).raise_for_status()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    script = re.sub(r"https?://[\w.:]+", shared_server.url, "".join(examples)).replace("trials=100", "trials=2")
    exec(script, names := {"token": None})
    assert names["decision"].arm in "01" and names["client"].status("shop")["spec"]["arms"] == ["a", "b", "c"]
    assert sum(names["client"].status("buttons")["view"]["counts"]) == 1 and (tmp_path / "regret.pdf").exists()
