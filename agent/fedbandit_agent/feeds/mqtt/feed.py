"""The `mqtt` feed's settings. Its client library is imported only when it runs."""

import re
import ssl
from pathlib import Path
from threading import Event
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, field_validator, model_validator

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import Name

from ...addresses import tls_context
from ...loading import need_extra
from ..base import Inbox
from ..broker import BrokerFeed
from ..intake import Intake

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FILTER = re.compile(r"((\+|[^+#/\x00]*)/)*(\+|#|[^+#/\x00]*)")


class Mqtt(BrokerFeed):
    topic: str = Field(min_length=1, max_length=1024)
    client_id: Name | None = None
    version: Literal["5", "3.1.1"] = "5"
    session_expiry: int = Field(7 * 86_400, ge=1, lt=2**32)

    _tls: ssl.SSLContext | None = PrivateAttr(None)

    @field_validator("topic")
    @classmethod
    def _a_filter(cls, topic: str) -> str:
        if not _FILTER.fullmatch(topic):
            raise InputError(f"in a topic, + and # each stand for a whole level, and # comes last; not {shown(topic)}")
        return topic

    @model_validator(mode="after")
    def _an_address(self) -> Self:
        try:
            url = urlsplit(self.url)
            good = url.scheme in _PORTS and (url.hostname or "").encode("idna") and url.port != 0
        except ValueError:
            good = False
        if not good or url.path.strip("/") or url.query:
            raise InputError(f"`url` is written like mqtt://localhost:1883, or mqtts:// for TLS, not {shown(self.url)}")
        if url.scheme == "mqtt" and (self.ca or self.cert):
            raise InputError("`ca` and `cert` are for TLS: begin `url` with mqtts://")
        return self

    def prepare(self, folder: Path) -> None:
        need_extra("paho", "mqtt", "an MQTT feed")
        super().prepare(folder)
        if urlsplit(self.url).scheme == "mqtts":
            try:
                self._tls = tls_context(self._files.get("ca"))
                if self.cert:
                    self._tls.load_cert_chain(self._files["cert"], self._files.get("cert_key"), password="")
            except (OSError, InputError) as error:
                raise InputError(f"cannot load {' and '.join(self._files.values())} as PEM: {error}") from None

    def address(self) -> str:
        return f"{self.url.rstrip('/')}/{self.topic}"

    def likeness(self, address: str) -> int:
        """A session is the client's, whatever its topic and however the broker's name is spelt."""
        same_broker, same_topic = address.startswith(f"{self.url.rstrip('/')}/"), address.endswith(f"/{self.topic}")
        return address.startswith("mqtt") and 1 + same_broker + 2 * same_topic

    def follow(self, inbox: Inbox, stop: Event) -> None:
        from .session import Session, new_client

        intake, url = Intake(self, inbox, stop), urlsplit(self.url)
        host, port = url.hostname or "", url.port or _PORTS[url.scheme]
        client_id = self.client_id or inbox.identity

        def attempt() -> None:
            client = new_client(client_id, self.version, self.username, self._password, self._tls)
            Session(client, self.topic, intake).run(host, port, self.session_expiry)

        intake.run_with_retries(attempt)
