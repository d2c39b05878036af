"""The dashboard: static files, which need no token, that read the API."""

from fastapi import FastAPI


def mount(app: FastAPI) -> None:
    """Add the dashboard's routes, declared through `web.routing.Routes` with `Access.PUBLIC`."""
