"""Web addresses: which are valid, which proxy leads to one, and whose certificates are trusted."""

import ipaddress
import re
import ssl
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import httpcore
from pydantic_core import Url

from fedbandit_protocol.errors import InputError, shown

from .secrets import secret

_OWN_HEADERS = ("host", "authorization", "content-type", "content-length", "transfer-encoding")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _web_url(text: str) -> SplitResult | None:
    """The URL with its host and path in ASCII, if it is one that HTTP could reach."""
    if not (text.isprintable() and re.match("(?i)https?://[^/]", text)):  # the parser would mend these in silence
        return None
    try:
        url = urlsplit(str(Url(text)))
        (url.hostname or "").encode("idna")  # as a socket will: it refuses a..b
    except ValueError:
        return None
    return None if url.port == 0 else url._replace(fragment="")


def check_url(text: str) -> str:
    if text != text.strip() or _web_url(text) is None:
        raise InputError(f"a URL is written like https://example.com/ping, not {shown(text)}")
    return text


def server_url(server: str) -> SplitResult:
    if re.match(r"[^/]*//[^/]*@", server):
        raise InputError("the server's address cannot hold a login; give a token")
    url = _web_url(server.strip())
    if url is None or url.query:
        raise InputError(f"the server's address must be like http://127.0.0.1:8000, not {shown(server)}")
    return url._replace(path=url.path.rstrip("/"))


def proxy_for(url: SplitResult) -> httpcore.Proxy | None:
    """The proxy that the environment names for the URL, if any."""
    named = urllib.request.getproxies().get(url.scheme)
    if not named or is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc):
        return None
    proxy = _web_url(named if "://" in named else f"http://{named}")
    if proxy is None or proxy.scheme != "http":
        raise InputError(f"the variable {url.scheme.upper()}_PROXY must be like http://proxy.example.com:3128")
    login = (unquote_to_bytes(proxy.username), unquote_to_bytes(proxy.password or "")) if proxy.username else None
    return httpcore.Proxy(proxy.geturl(), login)


def tls_context(ca: str | Path | None) -> ssl.SSLContext:
    """A context that trusts the authority in that file, or else the system's."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"cannot read the CA certificate {ca}: {error}") from None
    if ca is not None:  # From Python 3.13 on, an authority that `openssl req` has made would be refused for its form.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def extra_headers(given: Mapping[str, str] | None) -> dict[str, str]:
    """Those given; or else those in FEDBANDIT_HEADERS, a line `Name: value` for each."""
    if given is None:
        lines = (line.partition(":") for line in (secret("FEDBANDIT_HEADERS") or "").splitlines() if line.strip())
        given = {name.strip(): value.strip() for name, _, value in lines}
    for name, value in given.items():
        if not re.fullmatch("[A-Za-z0-9_-]+", name) or not re.fullmatch("[!-~]([ -~]*[!-~])?", str(value)):
            raise InputError("a header for the server is written `Name: value`, in printable ASCII")
        if name.lower() in _OWN_HEADERS:
            raise InputError(f"fedbandit sets the header {name} itself")
    return {name: str(value) for name, value in given.items()}
