"""The dashboard: static files, which need no token, that read the API."""

import asyncio
import base64
import hashlib
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from fedbandit_protocol.errors import Problem, shown

router = APIRouter(responses={304: {}})
_STATIC = Path(__file__).with_name("static")
_PAGE = _STATIC / "index.html"
_PLOTLY = "plotly.min.js"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@router.get("/", response_class=HTMLResponse)
async def get_dashboard(request: Request) -> Response:
    """The dashboard. It holds no data, and asks for a token if the API does."""
    response = _file_response(request, _PAGE)
    policy = await asyncio.to_thread(_policy)
    response.headers.update({"content-security-policy": policy, "referrer-policy": "no-referrer"})
    return response


@router.get("/dashboard/{file:path}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
async def get_dashboard_file(request: Request, file: str) -> Response:
    """One of the dashboard's scripts, styles and pictures."""
    if file not in _paths():
        raise Problem("not-found", f"the dashboard has no file {shown(file)}")
    return _file_response(request, _paths()[file])


class _GzipFileResponse(FileResponse):
    """Only files are compressed: as the app's middleware, gzip would add to the cost of every sync."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await GZipMiddleware(super().__call__, compresslevel=3)(scope, receive, send)


def _file_response(request: Request, path: Path) -> Response:
    """A browser keeps each file, and asks only whether it has changed, so an upgrade shows at once."""
    headers = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
    response = _GzipFileResponse(path, 200, headers, _MEDIA_TYPES[path.suffix], stat_result=path.stat())
    if StaticFiles().is_not_modified(response.headers, request.headers):
        return Response(None, 304, headers | {"etag": response.headers["etag"]})
    return response


@cache
def _paths() -> dict[str, Path]:
    """All that may be asked for. The chart script is the one in the installed plotly, which is not imported."""
    files = [path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES and path != _PAGE]
    own = {path.relative_to(_STATIC).as_posix(): path for path in files}
    return own | {_PLOTLY: Path(str(distribution("plotly").locate_file(f"plotly/package_data/{_PLOTLY}")))}


@cache
def _policy() -> str:
    """Nothing from another host, and nothing inline but the page's one script and the styles that plotly adds."""
    scripts = re.findall(rb"<script>(.*?)</script>", _PAGE.read_bytes())
    styles = [b"", *re.findall(rb"textContent=`(\.maplibregl[^`]*)`", _paths()[_PLOTLY].read_bytes())]
    return (
        f"default-src 'none'; script-src 'self' {_hashes(scripts)}; style-src 'self' {_hashes(styles)}; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def _hashes(texts: list[bytes]) -> str:
    return " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'" for text in texts)
