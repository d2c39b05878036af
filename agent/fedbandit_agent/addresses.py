"""Web addresses: which are valid, which proxy leads to one, and whose certificates are trusted."""

import ipaddress
import re
import ssl
import urllib.request
from pathlib import Path
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import httpcore
from pydantic_core import Url

from fedbandit_protocol.errors import InputError, shown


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
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"cannot read the CA certificate {ca}: {error}") from None
