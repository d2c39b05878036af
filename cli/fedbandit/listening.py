"""Opening the port of a server or a sidecar."""

import errno
import ipaddress
import os
import socket

from fedbandit_protocol.errors import InputError, shown


def bind(host: str, port: int, *, guarded: bool, insecure: bool, token_variable: str) -> socket.socket:
    """A listening socket. Beyond loopback it must be `guarded` by the token in `token_variable`, or be `insecure`."""
    if not 0 <= port <= 65535:
        raise InputError(f"a port is a number from 0 to 65535, not {port}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {shown(host)}: {error}") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not (guarded or insecure or ipaddress.ip_address(address[0]).is_loopback):
        raise InputError(
            f"on {address[0]}, anyone who can reach this machine could read and change experiments; "
            f"set {token_variable}, or pass --insecure if the network is trusted"
        )
    try:
        return socket.create_server(address[:2], family=family, backlog=4096, dualstack_ipv6=address[0] == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"port {port} is in use on {address[0]}; choose another, or 0 for any free one") from None
        raise InputError(f"cannot listen on {address[0]}, port {port}: {os.strerror(error.errno or 0)}") from None


def address_of(listener: socket.socket, scheme: str = "http") -> str:
    """The URL at which the socket listens."""
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
