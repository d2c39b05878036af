"""The connection, against scripted servers that answer as proxies and load balancers may."""

import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest
import trustme

from fedbandit_agent.addresses import proxy_for, server_url
from fedbandit_agent.errors import Unreachable
from fedbandit_agent.sources.fetcher import Fetcher
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.errors import FedbanditError, InputError
from tests.support.needs import program

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


@contextmanager
def scripted(*scripts):
    """A port on loopback, where each script serves one connection and hangs up."""

    def serve():
        for script in scripts:
            with suppress(OSError), listener.accept()[0] as peer:
                peer.settimeout(10)
                script(peer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(10)
        thread = threading.Thread(target=serve)
        thread.start()
        yield listener.getsockname()[1]
        thread.join()


def answering(*replies, heard=None, step=2**20):
    def script(peer):
        for reply in replies:
            request = peer.recv(65536)
            if heard is not None:
                heard.append(request)
            for start in range(0, len(reply), step):
                peer.sendall(reply[start : start + step])

    return script


def local(port, **keys):
    return closing(Connection(f"http://127.0.0.1:{port}", **keys))


def get(link, seconds=10):
    return link.request("GET", "/x", None, "", seconds)


@pytest.fixture
def tls(tmp_path):
    """The authority's file, and what makes a script speak TLS."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "bandits.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def secured(script):
        def run(peer):
            with context.wrap_socket(peer, server_side=True) as inner:
                script(inner)

        return run

    return tmp_path / "ca.pem", secured


@pytest.fixture
def proxy_is(monkeypatch):
    def name(scheme, address):
        monkeypatch.setenv("no_proxy", "direct.invalid")
        monkeypatch.setenv(f"{scheme}_proxy", address)

    return name


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    "reply",
    [
        OK,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhi",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK,
    ],
)
def test_every_framing_gives_the_same_reply_and_is_counted(reply, step):
    heard = []
    with scripted(answering(reply, heard=heard, step=step)) as port, local(port, token="t") as link:
        assert link.request("POST", "/x", b"abc", "a/b", 10).content == b"hi"
    head = f"POST /x HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: a/b\r\n"
    assert heard == [head.encode() + b"Authorization: Bearer t\r\nContent-Length: 3\r\n\r\nabc"]
    assert (link.bytes_up, link.bytes_down) == (len(heard[0]), len(reply))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (b"", "closed before"),
        (OK[:-1], "closed before"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n", "closed before"),
        (b"SSH-2.0-OpenSSH\r\n", "does not speak HTTP"),
    ],
)
def test_half_a_reply_is_no_reply_and_the_next_request_starts_afresh(reply, words):
    with scripted(answering(reply), answering(OK)) as port, local(port) as link:
        with pytest.raises(Unreachable, match=words):
            get(link)
        assert get(link).content == b"hi"


def test_a_late_reply_is_not_taken_for_the_next_one():
    gave_up = threading.Event()

    def late(peer):
        gave_up.wait(10)
        peer.sendall(OK.replace(b"hi", b"no"))

    with scripted(late, answering(OK)) as port, local(port) as link:
        with pytest.raises(Unreachable, match="timed out"):
            get(link, 0.05)
        gave_up.set()
        assert get(link).content == b"hi"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_another_thread_can_end_the_wait_for_a_reply(scheme, tls):
    (ca, secured), ended = tls, threading.Event()

    def silent(peer):
        peer.recv(65536)
        link.interrupt()
        ended.wait(120)

    with scripted(secured(silent) if scheme == "https" else silent) as port:
        link = Connection(f"{scheme}://127.0.0.1:{port}", ca=ca)
        link.interrupt()  # with no connection yet, it does nothing
        with closing(link), pytest.raises(Unreachable) as caught:
            get(link, 60)
        ended.set()
    assert "timed out" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_connection_is_kept_until_the_server_closes_it(scheme, tls):
    ca, secured = tls
    wrap, hung_up = secured if scheme == "https" else lambda script: script, threading.Event()

    def first(peer):
        wrap(answering(OK, OK))(peer)
        peer.close()
        hung_up.set()

    with (
        scripted(first, wrap(answering(OK))) as port,
        closing(Connection(f"{scheme}://127.0.0.1:{port}", ca=ca)) as link,
    ):
        assert [get(link).content, get(link).content, hung_up.wait(10), get(link).content] == [
            b"hi",
            b"hi",
            True,
            b"hi",
        ]


def test_a_refusal_is_read_though_the_server_would_not_take_the_whole_body():
    refusal = b"HTTP/1.1 413 Too Large\r\nretry-after: 7\r\nContent-Length: 0\r\n\r\n"
    with scripted(answering(refusal)) as port, local(port) as link:
        reply = link.request("PUT", "/x", bytes(30_000_000), "a/b", 10)
    assert (reply.status_code, reply.headers["retry-after"]) == (413, "7")


def test_an_unknown_authority_is_an_error_and_not_an_outage(tls):
    with scripted(tls[1](answering(OK))) as port, closing(Connection(f"https://127.0.0.1:{port}")) as link:
        with pytest.raises(FedbanditError, match="--ca") as caught:
            get(link)
        assert not isinstance(caught.value, Unreachable)


def test_a_certificate_for_another_name_brings_no_advice_to_name_its_authority(tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))
    with scripted(tls[1](answering(OK))) as port, closing(Connection(f"https://localhost:{port}")) as link:
        with pytest.raises(FedbanditError, match="mismatch") as caught:
            get(link)
        assert "--ca" not in str(caught.value)


def test_an_authority_from_openssl_req_is_trusted_though_python_is_strict(tmp_path, monkeypatch):
    """It has no key usage, which Python demands from 3.13 on."""

    def issue(name, *options):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"
        command = [program("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def strict(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def script(peer):
        with own.wrap_socket(peer, server_side=True) as inner:
            answering(OK)(inner)

    issue("ca")
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    own, default = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context
    own.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    monkeypatch.setattr(ssl, "create_default_context", strict)
    with scripted(script) as port, closing(Connection(f"https://127.0.0.1:{port}", ca=tmp_path / "ca.pem")) as link:
        assert get(link).content == b"hi"


def test_a_redirect_to_another_address_is_not_followed():
    with socket.create_server(("127.0.0.1", 0)) as other:
        moved = f"HTTP/1.1 308 Moved\r\nLocation: http://127.0.0.1:{other.getsockname()[1]}/x\r\nContent-Length: 0"
        with scripted(answering(f"{moved}\r\n\r\n".encode())) as port, local(port, token="secret") as link:
            assert get(link, 2).status_code == 308


def test_plain_http_goes_through_a_proxy_with_its_login(proxy_is):
    heard = []
    with scripted(answering(OK, heard=heard)) as port:
        proxy_is("http", f"a:b%40c@127.0.0.1:{port}")
        with closing(Connection("http://bandits.invalid/under/")) as link:
            assert get(link).content == b"hi"
    lines = [
        "GET http://bandits.invalid/under/x HTTP/1.1",
        "Host: bandits.invalid",
        "Proxy-Authorization: Basic YTpiQGM=",
    ]
    assert heard[0].decode().splitlines() == [*lines, ""]


def test_https_is_tunnelled_so_that_proxy_and_server_see_only_their_own_login(proxy_is, tls):
    (ca, secured), heard = tls, []

    def tunnel(peer):
        answering(b"HTTP/1.1 200 OK\r\n\r\n", heard=heard)(peer)
        secured(answering(OK, heard=heard))(peer)

    with scripted(tunnel) as port:
        proxy_is("https", f"http://a:b@127.0.0.1:{port}")
        with closing(Connection("https://bandits.invalid", "secret", ca)) as link:
            assert get(link).content == b"hi"
    assert (
        heard[0].startswith(b"CONNECT bandits.invalid:443 ") and b"Basic YTpi" in heard[0] and b"secret" not in heard[0]
    )
    assert heard[1] == b"GET /x HTTP/1.1\r\nHost: bandits.invalid\r\nAuthorization: Bearer secret\r\n\r\n"


@pytest.mark.parametrize("no_proxy", ["fd00::/8", "10.0.0.0/8, fd00::/8,.svc", "[fd00::1]:8000,fd00::/129"])
def test_an_ipv6_network_in_no_proxy_stops_neither_a_sync_nor_a_probe(no_proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", no_proxy)
    heard = []
    with scripted(*[answering(OK, heard=heard)] * 3) as port:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        with local(port) as link:
            assert get(link).content == b"hi"
        urls = [f"http://127.0.0.1:{port}/direct", "http://mirror.invalid/proxied"]
        with closing(Fetcher(urls, 10, {})) as fetcher:
            assert [fetcher.get(url).body for url in urls] == [b"hi", b"hi"]
    assert [request.split()[1].decode() for request in heard] == ["/x", "/direct", urls[1]]
    assert proxy_for(server_url("http://[fd00::1]:8000")) is None and proxy_for(server_url("http://[fe00::1]:8000"))


def test_a_redirect_at_the_same_address_keeps_the_body_and_the_token_and_no_cookie_returns():
    moved, heard = b"HTTP/1.1 307 Moved\r\nLocation: /y\r\nContent-Length: 0\r\n\r\n", []
    cookie = OK.replace(b"\r\n\r\n", b"\r\nSet-Cookie: a=b\r\n\r\n")
    with scripted(answering(moved, cookie, OK, heard=heard)) as port, local(port, token="t") as link:
        assert [link.request("POST", "/x", b"abc", "a/b", 10).content for _ in range(2)] == [b"hi", b"hi"]
    assert heard == [heard[0], heard[0].replace(b"/x", b"/y"), heard[0]] and b"Bearer t" in heard[0]


def test_a_proxy_of_another_kind_is_refused_only_where_it_would_be_used(proxy_is):
    """Making a connection sends nothing."""
    proxy_is("http", "socks5://127.0.0.1:1")
    for server in ("http://127.0.0.1", "http://direct.invalid:8000"):
        Connection(server).close()
    with pytest.raises(InputError, match="HTTP_PROXY must be like"):
        Connection("http://bandits.invalid")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" HTTP://Example.com:80/ ", "http://example.com"),
        ("https://bücher.example:8443/a b/#top", "https://xn--bcher-kva.example:8443/a%20b"),
        ("http://[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_an_address_is_put_in_the_form_that_a_request_needs(typed, meant):
    assert server_url(typed).geturl() == meant


@pytest.mark.parametrize("typed", ["http://a b", "http://a/x\r\nHost: b", "http://a:0", "http://[::1", "http://a..b"])
def test_an_address_that_would_break_a_request_is_refused(typed):
    with pytest.raises(InputError, match="address"):
        server_url(typed)
