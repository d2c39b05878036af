"""Timed fetches for the `http` source."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from fedbandit_protocol.errors import InputError

from ..addresses import proxy_for, tls_context
from ..errors import Unreachable

MAX_FETCHED = 2**20
_NEW_STREAM = ("connect_tcp.complete", "start_tls.complete")


class Fetched(NamedTuple):
    status: int
    body: bytes
    seconds: float


class Fetcher:
    """Timed GET requests to a site's own URLs. It follows no redirect, and keeps a body's first `MAX_FETCHED` bytes.

    Each has a new connection: a kept one would make the URL that was asked last look faster than the others.
    """

    def __init__(self, urls: Iterable[str], timeout: float, headers: dict[str, str], ca: Path | None = None) -> None:
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise InputError(f"the header {name} must be printable ASCII, without spaces around it")
        self._timeout = timeout
        self._headers = httpx.Headers({"User-Agent": "fedbandit", "Accept-Encoding": "identity"})
        self._headers.update(headers)
        verify, proxies = tls_context(ca), {url: proxy_for(urlsplit(url), or_all_proxy=True) for url in urls}
        distinct = {proxy and proxy.url: proxy for proxy in proxies.values()}
        limits = httpx.Limits(max_keepalive_connections=0)
        clients = {
            key: httpx.Client(verify=verify, timeout=timeout, limits=limits, proxy=proxy, trust_env=False)
            for key, proxy in distinct.items()
        }
        self._clients = {url: clients[proxy and proxy.url] for url, proxy in proxies.items()}

    def get(self, url: str) -> Fetched:
        """The timeout is for the whole exchange, however slowly the reply drips."""
        client, start, body = self._clients[url], time.perf_counter(), b""

        def seconds_left() -> float:
            if (seconds := start + self._timeout - time.perf_counter()) <= 0:
                raise httpx.ReadTimeout("")
            return seconds

        def limit_reads(event: str, info: dict[str, Any]) -> None:
            if event.endswith(_NEW_STREAM):
                read = info["return_value"].read
                info["return_value"].read = lambda max_bytes, timeout=None: read(max_bytes, seconds_left())

        client.cookies.clear()
        try:
            with client.stream("GET", url, headers=self._headers, extensions={"trace": limit_reads}) as response:
                for part in response.iter_raw():
                    body += part[: MAX_FETCHED - len(body)]
            return Fetched(response.status_code, body, self._timeout - seconds_left())
        except httpx.TimeoutException:
            raise Unreachable(f"no whole reply within {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unreachable(str(error) or type(error).__name__) from None

    def close(self) -> None:
        for client in set(self._clients.values()):
            client.close()
