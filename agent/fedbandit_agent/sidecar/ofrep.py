"""OpenFeature's remote evaluation protocol: an experiment is a flag whose variant is the arm.

There is no bulk evaluation, which would count a decision for every flag, whether or not anyone sees it.
"""

from fastapi import FastAPI, Request, Response

from fedbandit_protocol.errors import FedbanditError, InputError, Problem
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.web import json_response

from ..rewards import checked_key
from .agents import Agents, DecisionRequest
from .routes import documented_body, json_body

_CONTEXT = {"type": "object", "properties": {"targetingKey": {"type": "string"}}, "required": ["targetingKey"]}
_SCHEMA = {"type": "object", "properties": {"context": _CONTEXT}, "required": ["context"]}
_CODES = {"unknown-experiment": (404, "FLAG_NOT_FOUND"), "unavailable": (503, "GENERAL")}


def add_ofrep(app: FastAPI, agents: Agents) -> None:
    @app.post("/ofrep/v1/evaluate/flags/{experiment}", openapi_extra=documented_body(_SCHEMA))
    async def evaluate(experiment: str, request: Request) -> Response:
        """Decide for `context.targetingKey`. The attributes that the experiment declares are its context, and `arms`
        and `exclude` narrow its choice. The value is the arm's in `[values]`, or else its name. The decision's id is
        in `metadata`."""

        def failure(status: int, code: str, details: object) -> Response:
            return json_response({"key": experiment, "errorCode": code, "errorDetails": str(details)}, status)

        try:
            agent, body = agents.find(experiment), await json_body(request)
            context = body.get("context") or {} if isinstance(body, dict) else None
            if not isinstance(context, dict):
                return failure(400, "PARSE_ERROR", 'the body must be like {"context": {"targetingKey": "user-7"}}')
            if context.get("targetingKey") in (None, ""):
                return failure(400, "TARGETING_KEY_MISSING", "context.targetingKey says whom the decision is for")
            site, key = agent.site, checked_key(context["targetingKey"], "key")
            features = {name: context.pop(name) for name in site.experiment.spec.context if name in context}
            wanted = parse(DecisionRequest, {name: context.get(name) for name in ("arms", "exclude")}, "context")
            [decision] = await agents.decide(agent, [wanted.model_copy(update={"key": key, "context": features})])
        except Problem as problem:
            return failure(*_CODES.get(problem.kind, (400, "PARSE_ERROR")), problem)
        except InputError as error:
            return failure(400, "INVALID_CONTEXT", error)
        except FedbanditError as error:
            return failure(503, "GENERAL", error)
        metadata = {"decision_id": decision.id, "probability": decision.probability}
        arm = {"value": _value_of(site.experiment.spec, decision.arm), "variant": decision.arm}
        return json_response({"key": experiment, **arm, "reason": "SPLIT", "metadata": metadata})


def _value_of(spec: Spec, arm: str) -> object:
    """A client that asks for a float refuses 1 where it takes 1.0."""
    value = spec.values.get(arm, arm)
    return float(value) if type(value) is int and float in map(type, spec.values.values()) else value
