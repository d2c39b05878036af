"""Schemathesis on the server's own OpenAPI schema."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.services import report, serving

pytestmark = pytest.mark.slow

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = 15


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_generated_request_gets_a_500_or_an_undescribed_answer(mode, postgres):
    # PostgreSQL is the stricter of the two about what it stores.
    with serving(postgres.new_database(), admin_token="secret") as http:
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        schema.validate()
        statuses = set()
        for found in schema.get_all_operations():
            http.put("/v1/experiments/e", json={"arms": 2})
            http.post("/v1/experiments/e/agents/x/sync", json=report(0))
            statuses |= try_out(found.ok(), mode, http)
    assert {200, 404, 422} <= statuses


def try_out(operation, mode, http):
    statuses = []

    @settings(
        max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(case=operation.as_strategy(generation_mode=mode))
    def check(case):
        if "name" in (case.path_parameters or {}) and len(statuses) % 3 and case.method != "PUT":
            case.path_parameters["name"] = "e"  # Otherwise hardly any request would get past the 404.
        response = case.call(base_url=str(http.base_url), headers={"authorization": "Bearer secret"})
        statuses.append(response.status_code)
        if "agent-too-old" not in response.text:  # an earlier `release` is meant to get a 503
            case.validate_response(response, checks=CHECKS)

    if mode.is_positive or operation.body or operation.query:
        check()
    return set(statuses)
