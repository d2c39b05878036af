"""Visitors at a real sidecar: over OFREP with OpenFeature's own providers, over its own routes, and from a feed."""

import json
import subprocess
from pathlib import Path

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.support.commands import Sidecar, write_file
from tests.support.needs import node_packages, program
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

KEY = {"X-API-Key": "listen"}
FLAGS = {"string": "on", "boolean": True, "integer": 25}
"""Each flag is named after its type. This is what its arm `on` serves."""
SHOP = {
    "arms": ["off", "on"],
    "context": {"device": ["phone"], "age": "number"},
    "metrics": {"errors": {"kind": "binary"}},
    "decision_log": "decisions.jsonl",
    "feeds": [{"kind": "jsonl", "path": "events.jsonl"}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("flags")


@pytest.fixture(scope="module")
def sidecar(folder):
    files = [
        write_file(folder / "string.toml", name="string", **SHOP),
        write_file(folder / "boolean.toml", name="boolean", arms=["off", "on"], values={"off": False, "on": True}),
        write_file(folder / "integer.toml", name="integer", arms=["off", "on"], values={"off": 0, "on": 25}),
        write_file(folder / "float.toml", name="float", arms=["off", "on"], values={"off": 0.9, "on": 1}),
    ]
    with ServerProcess(folder, *files) as server:
        options = "--name", "x", "--server", server.url
        with Sidecar(folder, *files, *options, env={"FEDBANDIT_LISTEN_TOKEN": "listen"}) as running:
            running.http.headers.update(KEY)
            eventually(lambda: all(running.http.get(f"/readyz?experiment={name}").is_success for name in FLAGS))
            yield running


def logged(folder, key):
    lines = map(json.loads, (folder / "decisions.jsonl").read_text().splitlines())
    return [line for line in lines if line["key"] == key]


def test_the_python_provider_gets_each_type_and_its_attributes_are_the_context(sidecar, folder):
    api.set_provider(provider := OFREPProvider(sidecar.url, headers_factory=lambda: KEY))
    try:
        client, user = api.get_client(), EvaluationContext("ann", {"arms": ["on"], "device": "phone", "plan": "free"})
        for kind, value in FLAGS.items():
            details = getattr(client, f"get_{kind}_details")(kind, type(value)(), user)
            assert (details.value, details.variant, details.error_code) == (value, "on", None)
        wrong = EvaluationContext("bob", {"age": "old"})
        assert client.get_string_details("string", "", wrong).error_code == "INVALID_CONTEXT"
    finally:
        api.shutdown()
        provider.session.close()
    assert [line["context"] for line in logged(folder, "ann")] == [{"device": "phone"}] and not logged(folder, "bob")


def test_the_node_provider_gets_each_type(sidecar):
    script = Path(__file__).with_name("evaluate_flags.mjs").read_text()
    command = [program("node"), "--input-type=module", "--eval", script, sidecar.url]
    done = subprocess.run(command, cwd=node_packages(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert {kind: found["value"] for kind, found in json.loads(done.stdout).items()} == FLAGS
    assert all(found["flagMetadata"]["decision_id"] for found in json.loads(done.stdout).values())


def test_a_wrong_api_key_opens_nothing(sidecar):
    body = {"context": {"targetingKey": "k"}}
    assert (
        sidecar.http.post("/ofrep/v1/evaluate/flags/string", json=body, headers={"X-API-Key": "x"}).status_code == 401
    )


def test_a_list_of_decisions_is_answered_in_order_and_metrics_come_by_route_and_by_feed(sidecar, folder):
    asked = [{"key": f"k{i}", "arms": [arm], "context": {"age": i}} for i, arm in enumerate(["on", "off", "on"])]
    made = sidecar.post("/v1/decisions?experiment=string", asked)
    assert [each["arm"] for each in made] == ["on", "off", "on"]
    error = {"value": 1, "metric": "errors", "event": "e-1"}
    assert sidecar.post("/v1/rewards?experiment=string", {"id": made[0]["id"]} | error) == {"status": "accepted"}
    (folder / "events.jsonl").write_text("".join(json.dumps({"key": key} | error) + "\n" for key in ("k0", "k1")))

    def rewards():
        return sidecar.http.get("/v1/status?experiment=string").json()["rewards"]

    eventually(lambda: rewards()["accepted"] == 2)
    assert rewards()["duplicate"] == 1


def test_among_floats_a_whole_number_is_a_float_too(sidecar):
    body = {"context": {"targetingKey": "k", "arms": ["on"]}}
    eventually(lambda: sidecar.http.get("/readyz?experiment=float").is_success)
    assert repr(sidecar.post("/ofrep/v1/evaluate/flags/float", body)["value"]) == "1.0"
