"""The OpenAPI schema, made from the routes' declarations."""

from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE

from .access import Access
from .documents import ProblemDocument
from .routing import DeclaredRoute

_REFERENCE = "#/components/schemas/{model}"


def describe(app: FastAPI) -> dict[str, Any]:
    routes = [route for route in app.routes if isinstance(route, DeclaredRoute)]
    used = [model for route in routes for model in (route.declaration.body, *route.declaration.answers.values())]
    models = dict.fromkeys(model for model in [*used, ProblemDocument] if isinstance(model, type))
    _, found = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    found["$defs"]["Spec"]["required"].remove("name")  # The URL gives it.
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path_format, {})[route.declaration.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "fedbandit", "version": version("fedbandit")},
        **({"servers": [{"url": app.root_path}]} if app.root_path else {}),
        "paths": paths,
        "components": {"schemas": found["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: DeclaredRoute) -> dict[str, Any]:
    declared = route.declaration
    text = {"type": "string", "minLength": 1}
    queries = declared.query.model_json_schema()["properties"] if declared.query else {}
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, **_content(shape)}
        for status, shape in declared.answers.items()
    }
    refusal = {"description": "A refusal", **_content(ProblemDocument, PROBLEM_MEDIA_TYPE)}
    return {
        "operationId": declared.handler.__name__,
        "description": declared.handler.__doc__ or "",
        "x-access": declared.access.value,
        "security": [] if declared.access is Access.PUBLIC else [{"token": []}],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": text} for name in route.param_convertors
        ]
        + [{"name": name, "in": "query", "schema": schema} for name, schema in queries.items()],
        **({"requestBody": {"required": True, **_content(declared.body)}} if declared.body else {}),
        "responses": responses | {"4XX": refusal, "503": refusal},
    }


def _content(shape: type[BaseModel] | str | None, media_type: str = "application/json") -> dict[str, Any]:
    if shape is None:
        return {}
    if isinstance(shape, str):
        return {"content": {shape: {}}}
    return {"content": {media_type: {"schema": {"$ref": _REFERENCE.format(model=shape.__name__)}}}}
