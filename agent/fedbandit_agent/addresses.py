"""Web addresses: which are valid, which proxy leads to one, and whose certificates are trusted."""

import base64
import ipaddress
import re
import ssl
import urllib.request
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from fedbandit_protocol.errors import InputError, shown

PORTS = {"http": 80, "https": 443}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _web_url(text: str) -> SplitResult | None:
    """The URL with its host and path in ASCII, if it is one that HTTP could reach."""
    try:
        url = urlsplit(text)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        return None
    if url.scheme not in PORTS or port == 0 or not text.isprintable() or not re.fullmatch(r"[\w.:%-]+", host):
        return None
    login, at, _ = url.netloc.rpartition("@")
    netloc = (f"[{host}]" if ":" in host else host) + ("" if port in (None, PORTS[url.scheme]) else f":{port}")
    return url._replace(netloc=login + at + netloc, path=quote(url.path, safe="/%:@!$&'()*+,;="), fragment="")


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


def proxy_for(url: SplitResult) -> tuple[SplitResult | None, dict[str, str]]:
    """The proxy that the environment names for the URL, if any, and the headers that log in to it."""
    named = urllib.request.getproxies().get(url.scheme)
    if not named or is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc):
        return None, {}
    proxy = _web_url(named if "://" in named else f"http://{named}")
    if proxy is None or proxy.scheme != "http":
        raise InputError(f"the variable {url.scheme.upper()}_PROXY must be like http://proxy.example.com:3128")
    login = base64.b64encode(unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")).decode()
    return proxy, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}


def authorities(ca: str | Path | None) -> ssl.SSLContext:
    """A context that trusts the authority in that file, or else the system's."""
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"cannot read the CA certificate {ca}: {error}") from None
