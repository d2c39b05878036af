"""The dashboard: static files, which need no token, that read the API."""

import asyncio
import base64
import gzip
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Response

from fedbandit_protocol.errors import Problem, shown

from ..web.access import Access
from ..web.routing import Call, DeclaredRoute, Routes

_routes = Routes()
_STATIC = Path(__file__).with_name("static")
_PAGE = _STATIC / "index.html"
_PLOTLY = "plotly.min.js"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def mount(app: FastAPI) -> None:
    _routes.add_to(app)
    for route in app.routes:
        if isinstance(route, DeclaredRoute) and route.path == "/":
            route.path_regex = re.compile("^/?$")  # A path prefix without its last slash, which the page then adds.


@_routes("GET", "/", Access.PUBLIC, {200: "text/html", 304: None})
async def get_dashboard(call: Call) -> Response:
    """The dashboard. It holds no data, and asks for a token if the API does."""
    response = await _send(call, _PAGE)
    policy = await asyncio.to_thread(_policy)
    response.headers.update({"content-security-policy": policy, "referrer-policy": "no-referrer"})
    return response


@_routes("GET", "/dashboard/{file}", Access.PUBLIC, {200: "*/*", 304: None})
async def get_dashboard_file(call: Call) -> Response:
    """One of the dashboard's scripts, styles and pictures."""
    name = call.request.path_params["file"]
    if name not in _paths():
        raise Problem("not-found", f"the dashboard has no file {shown(name)}")
    return await _send(call, _paths()[name])


@dataclass(frozen=True)
class _Packed:
    gzipped: bytes
    tag: str


async def _send(call: Call, path: Path) -> Response:
    """A browser keeps each file, and asks only whether it has changed, so an upgrade shows at once."""
    packed = await asyncio.to_thread(_packed, path)
    headers = {"etag": f"W/{packed.tag}", "cache-control": "no-cache", "vary": "accept-encoding"}
    if packed.tag.encode() in call.headers.get(b"if-none-match", b""):
        return Response(None, 304, headers)
    headers["x-content-type-options"] = "nosniff"
    if b"gzip" in call.headers.get(b"accept-encoding", b""):
        return Response(packed.gzipped, 200, headers | {"content-encoding": "gzip"}, _MEDIA_TYPES[path.suffix])
    return Response(await asyncio.to_thread(path.read_bytes), 200, headers, _MEDIA_TYPES[path.suffix])


@cache
def _packed(path: Path) -> _Packed:
    content = path.read_bytes()
    return _Packed(gzip.compress(content, 6, mtime=0), f'"{hashlib.sha256(content).hexdigest()[:20]}"')


@cache
def _paths() -> dict[str, Path]:
    """All that may be asked for. The chart script is the one in the installed plotly, which is not imported."""
    own = {path.name: path for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES and path != _PAGE}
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
