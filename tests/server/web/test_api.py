"""The routes over real sockets."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedbandit_protocol import RELEASE
from fedbandit_protocol.experiment.limits import MAX_ARMS, MAX_SPEC_BYTES
from fedbandit_protocol.messages.compact import MEDIA_TYPE, pack_report, unpack_view
from fedbandit_protocol.messages.report import Report
from fedbandit_server.operations import syncing
from fedbandit_server.web import documents
from tests.support.proxy import Proxy
from tests.support.servers import eventually
from tests.support.services import bearer, refusal, report, serving

E = "/v1/experiments/e"
SYNC = E + "/agents/x/sync"
COMPACT = {"content-type": MEDIA_TYPE}


def exchange(port, request):
    """The whole response to raw bytes, after which the server must close."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(request)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def keep_alive_exchange(port, request):
    """The response to raw bytes, as far as its Content-Length."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection, connection.makefile("rb") as stream:
        connection.sendall(request)
        head = b"".join(iter(stream.readline, b"\r\n"))
        return head + b"\r\n" + stream.read(int(re.search(rb"content-length: (\d+)", head)[1]))


def waiting(http):
    return http.app.state.backend.worker.waiting


def test_every_document_has_its_declared_shape(http):
    assert http.put(E, json={"name": "e", "arms": ["a", "b"]}).status_code == 200
    assert http.put("/v1/experiments/7", json={"name": 7, "arms": 2, "agents": 2, "horizon": 5}).status_code == 201
    documents.ViewDocument.model_validate(http.post(SYNC, json=report(0)).json())
    documents.Identity.model_validate(http.post(E + "/revisions", json={"add_arms": ["c"]}).json())
    documents.NewToken.model_validate(http.post(E + "/tokens", json={"agent": "x"}).json())
    for path, model in {
        "/v1/experiments": documents.Summaries,
        "/v1/experiments/7": documents.Status,
        "/v1/tokens": documents.Tokens,
        E: documents.Status,
        E + "/spec": documents.Identity,
        E + "/revisions": documents.Revisions,
        E + "/history": documents.History,
        E + "/sites": documents.Sites,
    }.items():
        response = http.get(path)
        model.model_validate(response.json())
        assert set(response.headers) - {"content-encoding", "vary", "etag"} == {"content-length", "content-type"}
    assert http.delete(E).status_code == 204
    assert refusal(http.get(E)) == "unknown-experiment"


@pytest.mark.parametrize("name", ["eu/berlin", "a/sync", "/", "a//b", "100%", "%2F", "Zürich 1?#", "../x"])
def test_an_agents_name_may_hold_any_printable_character(http, name):
    path = f"{E}/agents/{quote(name, safe='')}"
    assert http.post(path + "/sync", json=report(4)).status_code == 200
    assert http.get(path).json()["seq"] == 4
    assert [agent["name"] for agent in http.get(E).json()["agents"]] == [name]


def test_bad_requests_get_problems_and_change_nothing(http):
    http.post(SYNC, json=report(0))
    good = json.dumps(report(1))
    cases = [
        ("POST", SYNC, "", "malformed-body", "JSON"),
        ("POST", SYNC, b"\xff\xfe", "malformed-body", "JSON"),
        ("POST", SYNC, "[" * 100_000, "malformed-body", "recursion"),
        ("PUT", E, '{"policy":' * 100_000, "malformed-body", "recursion"),
        ("POST", SYNC, good.replace("0.5", "NaN"), "invalid-input", "finite"),
        ("POST", SYNC, good.replace("0.5", "1e999"), "invalid-input", "finite"),
        ("POST", SYNC, good.replace("[1,", "[-1,"), "invalid-input", "counts[0]"),
        ("POST", SYNC, good.replace("[1,", "["), "invalid-input", "2 arms"),
        ("POST", SYNC, good.replace("means", "mean"), "invalid-input", "did you mean 'means'"),
        ("POST", SYNC, " " * (MAX_SPEC_BYTES + 1), "body-too-large", "32 MiB"),
        ("POST", SYNC, iter([b" " * MAX_SPEC_BYTES, good.encode()]), "body-too-large", "32 MiB"),
        ("POST", E + "/agents/%00/sync", good, "invalid-input", "control"),
        ("POST", E + "/agents//sync", good, "invalid-input", "1 to 200"),
        ("GET", "/v1/experiments/%00", None, "invalid-input", "control"),
        ("PUT", E, "[]", "invalid-input", "object"),
        ("PUT", E, '{"arms": 2, "name": "f"}', "invalid-input", "URL names 'e'"),
        ("PUT", E, '{"arms": 2, "source": {}}', "invalid-input", "site's own"),
        ("PUT", E, '{"arms": 2, "policy": {"x": NaN}}', "invalid-input", "policy"),
        ("PUT", E, '{"arms": 1000000000}', "invalid-input", "10,000"),
        ("PUT", E, '{"arms": 3}', "spec-conflict", "arms is"),
        ("POST", E + "/revisions", '{"retire_arms": ["z"]}', "invalid-input", "unknown arm"),
        ("POST", E + "/tokens", "{}", "invalid-input", "either"),
        ("POST", "/v1/tokens", '{"agent": "x"}', "invalid-input", "read"),
        ("DELETE", "/v1/tokens/%00", None, "unknown-token", "no token"),
        ("GET", E + "?agents=-1", None, "invalid-input", "agents"),
        ("GET", E + "/agents/y", None, "no-report", "'y'"),
        ("GET", E + "/sites?arms=NaN", None, "invalid-input", "query.arms"),
        ("GET", "/docs", None, "not-found", "/openapi.json"),
        ("GET", "/v2", None, "not-found", "/v2"),
        ("POST", E, "{}", "method-not-allowed", "DELETE, GET, PUT"),
    ]
    for method, path, body, kind, words in cases:
        response = http.request(method, path, content=body)
        assert (refusal(response), words in response.json()["detail"]) == (kind, True), response.text
    assert refusal(http.post(SYNC, content=b"\x91" * 100_000, headers=COMPACT)) == "malformed-body"
    assert http.get(E + "/agents/x").json()["seq"] == 0
    assert http.post(SYNC, content=b"\xef\xbb\xbf" + good.encode()).status_code == 200


def test_an_oversized_request_is_refused_before_it_has_all_arrived(http):
    head = f"POST {SYNC} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n".encode()
    assert exchange(http.base_url.port, head + b"Content-Length: 9999999999\r\n\r\n").startswith(b"HTTP/1.1 413")
    assert exchange(http.base_url.port, (head + b"X: ").ljust(2**16 + 1, b"x")).startswith(b"HTTP/1.1 400")


def test_the_limits_admit_ten_thousand_arms_and_a_hundred_thousand_agents(http):
    keys = {"arms": MAX_ARMS, "agents": 100_000, "policy": {"name": "feducb-ue"}}
    assert http.put("/v1/experiments/big", json=keys).status_code == 201
    values = np.random.default_rng(0).random(MAX_ARMS).tolist()
    view = http.post("/v1/experiments/big/agents/99999/sync", json=report(0, values, values, variances=values)).json()
    assert view["means"] == values
    assert http.get("/v1/experiments/big/spec?agent=99999").json()["position"] == 99_999
    assert http.get("/v1/experiments/big?agents=5").json()["absent_count"] == 99_999


def test_a_compact_sync_of_ten_arms_takes_under_339_bytes_with_a_token():
    fields, random = ["means", "max_counts"], np.random.default_rng(0)
    with serving(admin_token="secret") as http:
        http.put("/v1/experiments/mirrors", json={"arms": 10})
        token = http.post("/v1/experiments/mirrors/tokens", json={"agent": "7"}).json()["token"]
        means, base, held = random.random(10).tolist(), None, None
        for seq in (300, 301):
            means = [random.random(), *means[1:]]
            sent = Report(
                **report(seq, [seq * 10] + [30] * 9, means, fields=fields, writer="0123abcd", release=RELEASE)
            )
            body = pack_report(sent, base, held)
            request = (
                f"POST /v1/experiments/mirrors/agents/7/sync HTTP/1.1\r\nHost: 127.0.0.1:{http.base_url.port}\r\n"
                f"Content-Type: {MEDIA_TYPE}\r\nContent-Length: {len(body)}\r\nAuthorization: Bearer {token}\r\n\r\n"
            ).encode() + body
            response = keep_alive_exchange(http.base_url.port, request)
            head, _, body = response.partition(b"\r\n\r\n")
            base, held = sent, unpack_view(body, fields, held)
    assert head == b"HTTP/1.1 200 OK\r\ncontent-length: %d" % len(body)
    assert held["means"].tolist() == means
    assert len(request) + len(response) < 339


def test_traffic_is_what_a_proxy_counts_and_survives_a_restart(tmp_path):
    db = f"sqlite:///{tmp_path}/a.db"
    with serving(db, wait=0.01) as http, Proxy(http.base_url.port) as proxy:
        http.put(E, json={"arms": 2, "agents": ["x", "y"], "horizon": 50})
        with httpx.Client(base_url=proxy.url, trust_env=False, verify=False) as agent:
            codes = [
                agent.get(E + "/spec?agent=x"),
                agent.get(E + "/agents/x"),
                agent.post(SYNC, json=report(0)),
                agent.post(E + "/agents/y/sync", json=report(5)),
                agent.post(
                    SYNC, content=pack_report(Report(**report(0, release=RELEASE)), None, None), headers=COMPACT
                ),
                agent.post(SYNC, json=report(1), headers={"connection": "close"}),
                agent.post(SYNC, json=report(0)),
                agent.post(SYNC, content="?"),
                agent.post(E + "/agents/stranger/sync", json=report(0)),
            ]
        assert [response.status_code for response in codes] == [200, 404, 202, 202, 200, 200, 409, 400, 404]
        counted = {"syncs": 3, "bytes_up": len(proxy.up), "bytes_down": len(proxy.down), "measured": True}
    with serving(db) as http:
        found = http.get(E).json()
    assert found["traffic"] == counted
    x, y = (agent["traffic"] for agent in found["agents"])
    assert (x["syncs"], y["syncs"]) == (2, 1)
    assert 0 < y["bytes_up"] < x["bytes_up"] < counted["bytes_up"] - y["bytes_up"]


def test_traffic_includes_what_the_app_never_sees(http):
    body = json.dumps(report(0)).encode()
    request = (
        f"POST {SYNC} HTTP/1.1\r\nHost:localhost\r\nX-Odd:   spaced  \r\nConnection: close\r\nExpect: 100-continue\r\n"
        f"Transfer-Encoding: chunked\r\n\r\n{len(body):x};note\r\n"
    ).encode() + body + b"\r\n0\r\n\r\n"  # fmt: skip
    response = exchange(http.base_url.port, request)
    assert response.startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200")
    traffic = http.get(E).json()["traffic"]
    assert (traffic["bytes_up"], traffic["bytes_down"]) == (len(request), len(response))


def test_the_dashboards_files_are_compressed_and_sent_only_when_changed(http):
    for path in ("/", "/dashboard/main.js"):
        response = http.get(path)
        assert response.headers["content-encoding"] == "gzip"
        assert http.get(path, headers={"if-none-match": response.headers["etag"]}).status_code == 304


def test_a_waiter_is_answered_when_the_meeting_closes_or_its_experiment_goes(db):
    with serving(db) as one, serving(db) as other, ThreadPoolExecutor() as pool:
        one.put(E, json={"arms": 2, "agents": ["x", "y"], "horizon": 50})
        for seq, second in enumerate((one, other)):
            first = pool.submit(one.post, SYNC, json=report(seq))
            eventually(lambda: waiting(one))
            view = second.post(E + "/agents/y/sync", json=report(seq, [seq + 1, 1])).json()
            assert first.result().json() == view
            assert view["counts"] == [seq + 2, 2]
        first = pool.submit(one.post, SYNC, json=report(2))
        eventually(lambda: waiting(one))
        other.delete(E)
        assert (refusal(first.result()), waiting(one)) == ("unknown-experiment", 0)


def test_a_wait_ends_with_the_deadline_or_else_with_202(http):
    http.put("/v1/experiments/d", json={"arms": 2, "agents": 2, "horizon": 5, "sync": {"deadline": 0.05}})
    assert http.post("/v1/experiments/d/agents/0/sync", json=report(0)).json()["agents"] == 1
    with serving(wait=0.05) as brief:
        brief.put(E, json={"arms": 2, "agents": ["x", "y"], "horizon": 5})
        response = brief.post(SYNC, json=report(0))
        assert (response.status_code, response.json()) == (202, {"waiting_for": ["y"]})


def test_the_default_rate_limit_admits_a_burst_and_then_says_when_to_return(clock):
    with serving(clock=clock) as http:
        http.put(E, json={"arms": 2})
        responses = [http.post(SYNC, json=report(seq)) for seq in range(101)]
    assert [refusal(response) for response in responses] == [None] * 100 + ["rate-limited"]
    assert responses[-1].headers["retry-after"] == "1"


def test_a_fault_in_one_job_spares_the_rest_of_its_group(http):
    def faulty(transaction):
        raise ZeroDivisionError

    async def group():
        return await asyncio.gather(
            worker.call("e", syncing.sync, "x", Report(**report(0))), worker.call("e", faulty), return_exceptions=True
        )

    worker = http.app.state.backend.worker
    reply, fault = asyncio.run_coroutine_threadsafe(group(), worker._loop).result()
    assert (reply.status, type(fault)) == (200, ZeroDivisionError)
    assert http.get(E).json()["traffic"]["syncs"] == 1


def test_sites_are_paged_and_cut_to_the_best_arms(http):
    for agent in (10, 2, 1):
        http.post(f"{E}/agents/{agent}/sync", json=report(0, [1, agent % 10], [0, agent]))
    assert http.get(E + "/sites?agents=2&offset=1&arms=1").json() == {
        "arms": ["b"],
        "agents": ["2", "10"],
        "agent_count": 3,
        "counts": [[2], [0]],
        "means": [[2], [None]],
        "gaps": [[None], [None]],
    }


def test_prometheus_reads_the_metrics_and_they_agree_with_status(http):
    awkward = 'a "b" \\ c'
    http.put(f"/v1/experiments/{quote(awkward)}", json={"arms": 2, "agents": 3, "horizon": 5})
    for seq in (0, 1, 1, 0):
        http.post(E + "/agents/secret-name/sync", json=report(seq))
    text = http.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    traffic = http.get(E).json()["traffic"]
    for name in ("syncs", "bytes_up", "bytes_down"):
        assert values[f"fedbandit_{name}_total", "e"] == traffic[name] > 0
    assert values["fedbandit_refusals_total", "stale-report"] == 1
    assert values["fedbandit_absent_agents", awkward] == 3
    assert all(sample.name.startswith("fedbandit_") for sample in samples)
    assert "secret-name" not in text


def test_a_path_prefix_works_whether_or_not_the_proxy_strips_it():
    with serving(root_path="/bandits", admin_token="secret") as http:
        assert http.put("/bandits" + E, json={"arms": 2}).status_code == 201
        assert http.post(SYNC, json=report(0)).json() == http.post("/bandits" + SYNC, json=report(0)).json()
        assert refusal(http.get("/bandits" + E, headers=bearer("wrong"))) == "unauthenticated"
        assert http.get("/bandits").text == http.get("/bandits/").text == http.get("/").text
        assert http.get("/bandits/openapi.json").json()["servers"] == [{"url": "/bandits"}]


@pytest.mark.parametrize("release", ["0.2.0", "0.2.11"])
def test_an_earlier_release_gets_one_answer_and_a_plain_report_needs_none(http, release):
    path, sent = "/v1/experiments/e", {"seq": 1, "counts": [1, 1], "means": [0, 1], "writer": "w"}
    briefing = http.build_request("GET", f"{path}/spec", params={"agent": "x"})
    assert http.send(briefing).is_success  # a user's own client
    del briefing.headers["user-agent"]
    replies = [
        http.send(briefing),
        http.get(f"{path}/spec", params={"agent": "x", "release": release}),
        http.post(f"{path}/agents/x/sync", json=sent | {"release": release}),
    ]
    assert [(reply.status_code, reply.json()) for reply in replies] == [(503, replies[0].json())] * 3
    assert replies[0].json()["type"].endswith("agent-too-old") and "retry-after" not in replies[0].headers
    assert http.get(path).json()["view"]["agents"] == 0
    for later in ({}, {"seq": 2, "release": "0.10.0"}):
        assert http.post(f"{path}/agents/x/sync", json=sent | later).json()["counts"] == [1, 1]
