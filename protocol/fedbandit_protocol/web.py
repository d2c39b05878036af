"""What the server and the sidecar both must know about HTTP."""

import re
from collections.abc import Mapping

_UPGRADE = re.compile(rb"(?i)\r\nupgrade:")


def without_upgrade(data: bytes) -> bytes:
    """Bytes from a client, with the header `Upgrade` renamed. These bytes cannot occur in a body of ours.

    Java's HttpClient and `curl --http2` offer to upgrade to HTTP/2, and uvicorn's parser then skips the body.
    """
    return _UPGRADE.sub(b"\r\nignored:", data)


def is_from_another_site(headers: Mapping[str, str]) -> bool:
    """Whether a web page of another site has had a browser send the request. Names are in lower case.

    With no token to lack, any page could otherwise have its visitor's browser post to a process on loopback.
    """
    if (origin := headers.get("origin")) is None:
        return False
    if (relation := headers.get("sec-fetch-site")) in ("cross-site", "same-site"):
        return True
    # Behind a proxy that rewrites `Host`, only the browser's own word can tell.
    return relation != "same-origin" and origin.partition("://")[2].lower() != headers.get("host", "").lower()
