"""The sidecar's routes, on a real process that serves two experiments."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import Sidecar, fedbandit, write_file
from tests.support.servers import ServerProcess, eventually

TOKEN = {"authorization": "Bearer listen"}
OPEN = {("GET", "/livez"), ("GET", "/readyz")}
GUARDED = {
    ("POST", "/v1/decisions"),
    ("POST", "/v1/rewards"),
    ("POST", "/v1/drain"),
    ("GET", "/v1/status"),
    ("POST", "/ofrep/v1/evaluate/flags/{experiment}"),
    ("GET", "/metrics"),
}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    files = [
        write_file(folder / "shop.toml", name="shop", arms=["red", "blue"], reward={"kind": "binary"}),
        write_file(folder / "cdn.toml", name="cdn", arms=3),
    ]
    with ServerProcess(folder, *files, admin_token="admin") as server:
        options = "--name", "x", "--server", server.url, "--state", folder / "state"
        env = {"FEDBANDIT_TOKEN": "admin", "FEDBANDIT_LISTEN_TOKEN": "listen"}
        with Sidecar(folder, *files, *options, env=env) as sidecar:
            sidecar.http.headers.update(TOKEN)
            sidecar.http.params = {"experiment": "shop"}
            yield server, sidecar


@pytest.fixture
def sidecar(parts):
    return parts[1]


def test_decisions_and_rewards_alone_and_in_a_list(sidecar):
    before = sum(sidecar.status()["counts"])
    first, second = sidecar.post("/v1/decisions", {"key": 42}), sidecar.post("/v1/decisions", {"arms": ["blue"]})
    assert first.keys() == {"id", "arm", "probability"} and (second["arm"], second["probability"]) == ("blue", 1)
    assert sidecar.post("/v1/decisions", {"key": "42"}) == first
    assert sidecar.post("/v1/rewards", {"key": "42", "value": 1}) == {"status": "accepted"}
    rewards = [
        {"id": first["id"], "value": 0},
        {"id": second["id"], "value": 2},
        5,
        {"id": second["id"], "value": True},
    ]
    replies = sidecar.post("/v1/rewards", [*rewards, {"key": "nobody", "value": 1}])
    assert [reply["status"] for reply in replies] == ["duplicate", "invalid", "invalid", "accepted", "unknown"]
    assert "0 or 1" in replies[1]["detail"] and sum(sidecar.status()["counts"]) == before + 2
    assert sidecar.http.post("/v1/decisions").json()["arm"] in ("red", "blue")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/decisions", b'{"kye": "u"}', 422, "did you mean 'key'"),
        ("/v1/decisions", b'{"arms": ["Red"]}', 422, "did you mean 'red'"),
        ("/v1/decisions", b'{"arms": []}', 422, "no arm"),
        ("/v1/decisions", b"{", 400, "not JSON"),
        ("/v1/decisions", b'{"key": "\\ud800"}', 400, "not JSON"),
        pytest.param("/v1/decisions", b"[" * 100_000, 400, "not JSON", id="deep"),
        pytest.param("/v1/rewards", b" " * (4 * 2**20 + 1), 413, "at most", id="large"),
        pytest.param("/v1/rewards", b"[" + b"0," * 10_000 + b"0]", 422, "10,000", id="long"),
        ("/v1/rewards", b'{"key": "u", "value": NaN}', 422, "finite"),
        ("/v1/rewards", b'{"value": 1}', 422, "`id` or `key`"),
        ("/v1/rewards", b'{"key": "u", "value": 1, "time": "today"}', 422, "RFC 3339"),
        ("/v1/status", b"", 405, "no route"),
        ("/v2", b"", 404, "no route"),
    ],
)
def test_bad_input_gets_a_problem_document(path, body, status, words, sidecar):
    reply = sidecar.http.post(path, content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert words in reply.json()["detail"]


def test_several_experiments_are_told_apart(sidecar):
    assert sidecar.http.post("/v1/decisions", params={"experiment": "cdn"}).json()["arm"] in "012"
    assert "did you mean 'shop'" in sidecar.http.get("/v1/status", params={"experiment": "shops"}).json()["detail"]
    request = sidecar.http.build_request("GET", "/v1/status")
    request.url = request.url.copy_with(query=None)
    assert "?experiment=NAME" in sidecar.http.send(request).json()["detail"]


def test_openfeatures_own_provider_gets_decisions(sidecar):
    provider = OFREPProvider(sidecar.url, headers_factory=lambda: TOKEN)
    api.set_provider(provider)
    try:
        client, user = api.get_client(), EvaluationContext("user-7", {"plan": "free"})
        details = client.get_string_details("shop", "fallback", user)
        assert details.value == details.variant == sidecar.post("/v1/decisions", {"key": "user-7"})["arm"]
        assert details.reason == "SPLIT"
        assert (
            sidecar.post("/v1/rewards", {"id": details.flag_metadata["decision_id"], "value": 1})["status"]
            == "accepted"
        )
        assert client.get_string_details("other", "fallback", user).error_code == "FLAG_NOT_FOUND"
        assert client.get_string_details("shop", "fallback").error_code == "TARGETING_KEY_MISSING"
    finally:
        api.shutdown()
        provider.session.close()
    assert sidecar.http.post("/ofrep/v1/evaluate/flags/shop", content=b"{").json()["errorCode"] == "PARSE_ERROR"


def test_only_the_listen_token_opens_any_route_but_the_probes(parts):
    server, sidecar = parts
    paths = sidecar.http.get("/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == OPEN | GUARDED
    asks = [("shop", {"agent": "x"}), ("shop", {"agent": "y"}), ("cdn", {"agent": "x"}), ("shop", {"role": "read"})]
    made = [server.http.post(f"/v1/experiments/{name}/tokens", json=ask).json() for name, ask in [*asks, asks[1]]]
    server.http.delete(f"/v1/tokens/{made[-1]['id']}").raise_for_status()
    for method, path in [*OPEN, *GUARDED, ("GET", "/openapi.json")]:
        for token in [None, "wrong", "liste", "admin", *(each["token"] for each in made), "listen"]:
            request = sidecar.http.build_request(method, path.format(experiment="shop"), content="no JSON")
            del request.headers["authorization"]
            request.headers.update({"authorization": f"Bearer {token}"} if token else {})
            refused = sidecar.http.send(request).status_code == 401
            assert refused == (token != "listen" and (method, path) not in OPEN), (path, token)


def test_schemathesis_finds_no_500(sidecar):
    for found in schemathesis.openapi.from_dict(sidecar.http.get("/openapi.json").json()).get_all_operations():
        for mode in schemathesis.GenerationMode if found.ok().method == "post" else ():
            if found.ok().path == "/v1/drain":  # after which it would refuse the other tests' decisions
                continue

            @settings(
                max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
            )
            @given(found.ok().as_strategy(generation_mode=mode))
            def attempt(case):
                case.query = {"experiment": "cdn"}
                case.path_parameters = case.path_parameters and {"experiment": "cdn"}
                assert case.call(base_url=sidecar.url, headers=TOKEN).status_code < 500

            attempt()


@pytest.mark.parametrize("body", ['{"wait": -1}', '{"wait": "soon"}', '{"wait": NaN}', '{"timeout": 1}', "[]"])
def test_a_drain_with_a_bad_body_is_refused_and_drains_nothing(body, sidecar):
    assert sidecar.http.post("/v1/drain", content=body).status_code == 422
    assert sidecar.post("/v1/decisions", {})["arm"]


def test_prometheus_reads_metrics_that_agree_with_status_and_the_server(parts):
    server, sidecar = parts
    sidecar.post("/v1/decisions", {"key": "private-key"})

    def agree():
        text, status = sidecar.http.get("/metrics").text, sidecar.status()
        assert "private-key" not in text and not re.search('"(red|blue)"', text)
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        ours = {(s.name, s.labels.get("direction")): s.value for s in samples if s.labels["experiment"] == "shop"}
        read = [ours[f"fedbandit_agent_{n}_total", d] for n, d in (("syncs", None), ("bytes", "up"), ("bytes", "down"))]
        theirs = server.http.get("/v1/experiments/shop").json()["traffic"]
        return status["traffic"] == theirs and read == [theirs[key] for key in ("syncs", "bytes_up", "bytes_down")]

    eventually(agree)


def test_a_folder_or_port_in_use_and_an_open_address_are_refused(parts, tmp_path):
    server, sidecar = parts
    start = "agent", write_file(tmp_path / "other.toml", name="other"), "--name", "y", "--server", server.url
    for options, words in [
        (["--listen", ":0", "--state", server.folder / "state"], "in use by another process"),
        (["--listen", sidecar.url.removeprefix("http://")], "in use"),
        (["--listen", "0.0.0.0:0"], "FEDBANDIT_LISTEN_TOKEN"),
        (["--listen", "localhost"], "HOST:PORT"),
        ([], "--listen"),
    ]:
        assert words in fedbandit(*start, *options, status=2).stderr
