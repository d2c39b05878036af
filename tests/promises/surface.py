"""All that users' programs may rely on, a line each. `python -m tests.promises.surface` prints it."""

import inspect
import tempfile
from pathlib import Path

import typer.main

import fedbandit
from fedbandit.main import build_app
from fedbandit_agent.config.site_file import SiteSettings
from fedbandit_agent.feeds import FEEDS
from fedbandit_agent.policies import BUILT_IN
from fedbandit_agent.sources import SOURCES
from fedbandit_agent.sources.table.labels import LabelTable
from fedbandit_lab.baselines import BASELINES
from fedbandit_protocol.experiment.sections import AgentSpec, MetricSpec, PrivacySpec, RewardSpec, SyncSpec, VerdictSpec
from fedbandit_protocol.experiment.spec import Spec
from tests.support.commands import Sidecar, write_file
from tests.support.servers import ServerProcess

CONSTRUCTORS = ("Agent", "__init__"), ("Client", "__init__")


def python_api():
    for name in fedbandit.__all__:
        exported = getattr(fedbandit, name)
        yield f"import {name}"
        if inspect.isfunction(exported):
            yield from arguments(name, exported)
            continue
        yield from (f"attribute {name}.{field}" for field in inspect.get_annotations(exported) if field[0] != "_")
        own = [kind for kind in reversed(exported.__mro__) if kind.__module__.startswith("fedbandit")]
        for method, function in {key: value for kind in own for key, value in vars(kind).items()}.items():
            if method[0] != "_" and isinstance(function, property):
                yield f"attribute {name}.{method}"
            elif inspect.isfunction(function) and (method[0] != "_" or (name, method) in CONSTRUCTORS):
                yield from arguments(f"{name}.{method}", function)


def arguments(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        need = "required" if parameter.default is parameter.empty else f"= {parameter.default!r}"
        yield f"argument {name} {where} {parameter.name} {need}"


def commands(command=None, name="fedbandit"):
    command = command or typer.main.get_command(build_app())
    yield f"command {name}"
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
            yield from (f"option {name} {option}" for option in parameter.opts)
            yield from [f"variable {name} {parameter.envvar}"] * bool(parameter.envvar)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def file_keys():
    tables = {"top": Spec, "site": SiteSettings, "agents": AgentSpec, "sync": SyncSpec, "reward": RewardSpec}
    tables |= {"verdict": VerdictSpec, "metrics": MetricSpec, "privacy": PrivacySpec, "label": LabelTable}
    tables |= SOURCES | FEEDS | BUILT_IN | BASELINES
    for table, model in tables.items():
        yield from (f"key {table} {key}" for key in model.model_fields)


def routes():
    with tempfile.TemporaryDirectory() as name:
        file = write_file((folder := Path(name)) / "e.toml", name="e", arms=2)
        with (
            ServerProcess(folder, file) as server,
            Sidecar(folder, file, "--name", "x", "--server", server.url) as side,
        ):
            schemas = {who: p.http.get("/openapi.json").json() for who, p in (("server", server), ("sidecar", side))}
    for who, schema in schemas.items():
        for path, methods in schema["paths"].items():
            yield from (f"route {who} {method.upper()} {path}" for method in methods)
        for document, shape in schema.get("components", {}).get("schemas", {}).items():
            yield from (f"field {who} {document}.{field}" for field in shape.get("properties", ()))


def surface():
    return {*python_api(), *commands(), *file_keys(), *routes()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
