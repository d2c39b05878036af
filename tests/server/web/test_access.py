"""Tokens, and a walk over every route with every kind of token."""

import logging
import re

import pytest

from fedbandit_server.app import ROUTERS
from fedbandit_server.operations import tokens
from fedbandit_server.web import access
from tests.support.servers import eventually
from tests.support.services import bearer, refusal, report, serving

E = "/v1/experiments/e"
ONE = "/v1/experiments/{name}"
READERS = {"reader", "reader of all"}
# Who, besides the admin, may use each route for the agent "x" of the experiment "e". It is stated here apart from
# the server's own declarations, so that a new or changed route needs a decision in both places.
OPEN_TO = {
    f"POST {ONE}/agents/{{agent}}/sync": {"own"},
    f"GET {ONE}/agents/{{agent}}": {"own", *READERS},
    f"GET {ONE}/spec": {"own", *READERS},
    f"GET {ONE}/watch": {"own", *READERS},
    f"GET {ONE}": READERS,
    f"GET {ONE}/revisions": READERS,
    f"GET {ONE}/events": READERS,
    f"GET {ONE}/history": READERS,
    f"GET {ONE}/sites": READERS,
    f"POST {ONE}/tokens": {"enroller"},
    f"POST {ONE}/revisions": set(),
    f"GET {ONE}/tokens": set(),
    f"PUT {ONE}": set(),
    f"DELETE {ONE}": set(),
    "GET /v1/experiments": {"another experiment's reader", *READERS},
    "GET /openapi.json": {"another experiment's reader", *READERS},
    "GET /metrics": {"reader of all"},
    "GET /v1/tokens": set(),
    "POST /v1/tokens": set(),
    "DELETE /v1/tokens/{id}": set(),
}
PUBLIC = re.compile(r"GET /(livez|readyz|dashboard/\{file}|)")


@pytest.fixture
def http():
    with serving(admin_token="secret") as client:
        for name in "ef":
            client.put(f"/v1/experiments/{name}", json={"arms": 2}).raise_for_status()
        yield client


def issue(http, path=E, **wanted):
    return http.post(path + "/tokens", json=wanted).raise_for_status().json()


def test_every_route_opens_to_the_declared_tokens_and_no_others(http):
    revoked = issue(http, agent="x")
    assert http.get(E + "/spec?agent=x", headers=bearer(revoked["token"])).status_code == 200
    http.delete(f"/v1/tokens/{revoked['id']}").raise_for_status()
    valid = {
        "own": issue(http, agent="x"),
        "another agent's": issue(http, agent="y"),
        "another experiment's": issue(http, "/v1/experiments/f", agent="x"),
        "enroller": issue(http, role="enrol"),
        "another experiment's enroller": issue(http, "/v1/experiments/f", role="enrol"),
        "reader": issue(http, role="read"),
        "another experiment's reader": issue(http, "/v1/experiments/f", role="read"),
        "reader of all": issue(http, "/v1", role="read"),
    }
    tokens = {"none": None, "wrong": "fb_wrong", "revoked": revoked["token"], "admin": "secret"}
    tokens |= {who: entry["token"] for who, entry in valid.items()}
    del http.headers["authorization"]
    # Besides the routers, the app has one route of its own: the dashboard under a prefix without its last slash.
    routes = [(method, route.path_format) for router in ROUTERS for route in router.routes for method in route.methods]
    assert {path for method, path in routes if method == "HEAD"} == {"/livez", "/readyz"}
    routes, paths = [route for route in routes if route[0] != "HEAD"], http.app.openapi()["paths"]
    assert sorted(routes) == sorted((method.upper(), path) for path in paths for method in paths[path])
    assert {getattr(route, "path_format", "") for route in http.app.routes} <= {"", *paths}
    walked = set()
    # Deleting the experiment takes its tokens along, so that comes last.
    for method, template in sorted(routes, key=lambda route: (route[0] == "DELETE", "{name}" in route[1])):
        name = f"{method} {template}"
        if "security" not in paths[template][method.lower()]:
            assert PUBLIC.fullmatch(name), f"{name} needs no token"
            assert http.get(template).status_code not in (401, 403)
            continue
        walked.add(name)
        path = template.format(name="e", agent="x", id="none") + "?agent=x&wait=0"
        for who in sorted(tokens, key="admin".__eq__):
            status = http.request(method, path, headers=bearer(tokens[who])).status_code
            if who == "admin" or who in OPEN_TO[name]:
                assert status not in (401, 403), (name, who)
            else:
                assert status == (403 if who in valid else 401), (name, who)
    assert walked == OPEN_TO.keys()


def test_a_token_is_checked_before_any_name_query_or_body(http):
    for method, path in (("PUT", "/v1/experiments/%00"), ("GET", E + "?agents=-1"), ("POST", E + "/agents//sync")):
        assert refusal(http.request(method, path, content="{", headers=bearer("wrong"))) == "unauthenticated"


def test_an_agents_token_shows_it_nothing_of_other_agents(http):
    own = bearer(issue(http, agent="x")["token"])
    for path in ("/spec", "/spec?agent=y", "/spec?agent=x&agent=y", "/agents/y?agent=x", "/agents/x%2F..%2Fy"):
        assert refusal(http.get(E + path, headers=own)) == "forbidden"


def test_a_reader_lists_only_what_it_may_read(http):
    for path, names in ((E, ["e"]), ("/v1", ["e", "f"])):
        found = http.get("/v1/experiments", headers=bearer(issue(http, path, role="read")["token"])).json()
        assert [entry["name"] for entry in found["experiments"]] == names


def test_enrolment_gives_only_agents_tokens_for_names_not_yet_taken(db):
    with serving(db, admin_token="secret") as http:
        http.put(E, json={"arms": 2, "agents": ["x", "y"]})
        http.post(E + "/agents/y/sync", json=report(0))
        enroller = bearer(issue(http, role="enrol")["token"])
        token = http.post(E + "/tokens", json={"agent": "x"}, headers=enroller).json()["token"]
        for wanted, kind in (
            ({"agent": "x"}, "name-taken"),
            ({"agent": "y"}, "name-taken"),
            ({"agent": "z"}, "unknown-agent"),
            ({"role": "enrol"}, "forbidden"),
            ({"role": "read"}, "forbidden"),
        ):
            assert refusal(http.post(E + "/tokens", json=wanted, headers=enroller)) == kind
        assert http.post(E + "/agents/x/sync", json=report(0), headers=bearer(token)).status_code == 200


def test_revocation_and_deletion_reach_every_replica(db):
    with serving(db, admin_token="secret") as one, serving(db, admin_token="secret") as other:
        one.put(E, json={"arms": 2})
        first, second = issue(one, agent="x"), issue(one, agent="x")

        def outcome(token):
            return refusal(other.get(E + "/spec?agent=x", headers=bearer(token["token"])))

        assert (outcome(first), outcome(second)) == (None, None)
        one.delete(f"/v1/tokens/{first['id']}")
        assert (eventually(lambda: outcome(first)), outcome(second)) == ("unauthenticated", None)
        one.delete(E)
        one.put(E, json={"arms": 2})
        assert eventually(lambda: outcome(second)) == "unauthenticated"


def test_a_token_is_never_stored_listed_or_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "fedbandit_server")
    with serving(f"sqlite:///{tmp_path}/a.db", admin_token="admin-secret") as http:
        http.put(E, json={"arms": 2})
        made = issue(http, agent="x")
        token = made.pop("token")
        http.post(E + "/agents/x/sync", json=report(0), headers=bearer(token)).raise_for_status()
        assert http.get(E + "/tokens").json() == http.get("/v1/tokens").json() == {"tokens": [made]}
        mistake = http.delete(f"/v1/tokens/{token}")
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + caplog.text.encode() + mistake.content
    assert made["id"] in caplog.text
    assert token.encode() not in written
    assert b"admin-secret" not in written


def test_another_sites_page_cannot_use_a_server_without_tokens():
    with serving() as http:
        headers = {"origin": "https://example.com", "sec-fetch-site": "cross-site"}
        assert refusal(http.put(E, json={"arms": 2}, headers=headers)) == "forbidden"
        assert refusal(http.put(E, json={"arms": 2}, headers=headers | {"sec-fetch-site": "same-origin"})) is None


def test_tokens_that_are_read_all_at_once_open_only_their_own_names_until_revoked(monkeypatch):
    monkeypatch.setattr(access, "_FEW_LOOK_UPS", 0)
    with serving(admin_token="admin") as http:
        http.put(E, json={"arms": ["a", "b"]}).raise_for_status()
        made = {name: http.post(f"{E}/tokens", json={"agent": name}).json() for name in "xyz"}
        reader = http.post(f"{E}/tokens", json={"role": "read"}).json()

        def sync(agent, token):
            return refusal(http.post(f"{E}/agents/{agent}/sync", json=report(0), headers=bearer(token["token"])))

        with monkeypatch.context() as patch:
            patch.setattr(access.Authenticator, "forget", lambda self: None)  # as its first look for revocations does
            assert sync("x", made["x"]) is None
            patch.setattr(tokens, "find", lambda transaction, digest: None)
            assert [sync("y", made["y"]), sync("y", made["z"])] == [None, "forbidden"]
        assert http.get(E, headers=bearer(reader["token"])).is_success
        http.delete(f"/v1/tokens/{made['z']['id']}").raise_for_status()
        assert [sync("x", made["x"]), sync("z", made["z"])] == [None, "unauthenticated"]
