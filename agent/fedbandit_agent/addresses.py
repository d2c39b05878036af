"""Web addresses: which are valid, which proxy leads to one, and whose certificates are trusted."""

import ipaddress
import re
import ssl
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import httpx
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


def proxy_for(url: SplitResult, or_all_proxy: bool = False) -> httpx.Proxy | None:
    """The proxy that the environment names for the URL's scheme, if any; or else perhaps the one in ALL_PROXY.

    httpx would read these variables itself, but raises on an IPv6 network in NO_PROXY.
    """
    proxies, host = urllib.request.getproxies(), url.hostname or ""
    scheme = "all" if or_all_proxy and url.scheme not in proxies else url.scheme
    if not (named := proxies.get(scheme)) or is_loopback(host) or urllib.request.proxy_bypass(url.netloc):
        return None
    if any(_is_within(host, network.strip()) for network in proxies.get("no", "").split(",")):
        return None
    if (proxy := _web_url(named if "://" in named else f"http://{named}")) is None:
        raise InputError(f"the variable {scheme.upper()}_PROXY must be like http://proxy.example.com:3128")
    return httpx.Proxy(proxy.geturl())


def _is_within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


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
