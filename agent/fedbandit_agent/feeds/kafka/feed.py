"""The `kafka` feed's settings. Its client library is imported only when it runs."""

import re
from pathlib import Path
from threading import Event
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import Name

from ...loading import need_extra
from ...secrets import Variable, needed_secret
from ..base import Inbox
from ..broker import BrokerFeed
from ..intake import Intake

_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?"
_URL = re.compile(rf"(?:(?P<scheme>kafkas?)://)?(?P<hosts>{_HOST}(?:, *{_HOST})*)/?")
_FIXED_SETTINGS = {"enable.auto.commit": False, "enable.auto.offset.store": False, "enable.partition.eof": True}
"""Settings on which saving before acknowledging depends."""
_SETTINGS_WITH_KEYS = {"group.id": "group", "bootstrap.servers": "url", "auto.offset.reset": "start"}
_FILES = {"ca": "ssl.ca.location", "cert": "ssl.certificate.location", "cert_key": "ssl.key.location"}


class Kafka(BrokerFeed):
    topic: str = Field(pattern="^[A-Za-z0-9._-]{1,249}$")
    group: Name | None = None
    start: Literal["beginning", "end"] = "beginning"
    settings: dict[str, str | int | float | bool] = Field(default_factory=dict, repr=False)
    settings_env: dict[str, Variable] = Field(default_factory=dict)

    _config: dict[str, Any] = PrivateAttr()

    @field_validator("settings", "settings_env", mode="before")
    @classmethod
    def _dotted(cls, table: object) -> object:
        """TOML reads an unquoted `sasl.mechanism` as a table within a table."""
        while isinstance(table, dict) and (inner := {k: v for k, v in table.items() if isinstance(v, dict)}):
            flat = {f"{key}.{name}": value for key, values in inner.items() for name, value in values.items()}
            table = {key: value for key, value in table.items() if key not in inner} | flat
        return table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not _URL.fullmatch(self.url):
            raise InputError(
                f"`url` is written like kafka://a:9092,b:9092, or kafkas:// for TLS, not {shown(self.url)}"
            )
        if (self.ca or self.cert) and not self.url.startswith("kafkas://"):
            raise InputError("`ca` and `cert` are for TLS: begin `url` with kafkas://")
        for name in (*self.settings, *self.settings_env):
            if name in _FIXED_SETTINGS or name in _SETTINGS_WITH_KEYS:
                advice = f"; use `{_SETTINGS_WITH_KEYS[name]}`" if name in _SETTINGS_WITH_KEYS else ""
                raise InputError(f"the feed sets {name} itself{advice}")
        return self

    def prepare(self, folder: Path) -> None:
        need_extra("confluent_kafka", "kafka", "a Kafka feed")
        from .reader import check_config

        super().prepare(folder)
        url = _URL.fullmatch(self.url)
        assert url
        protocol = "ssl" if url["scheme"] == "kafkas" else "plaintext"
        config: dict[str, Any] = {_FILES[key]: path for key, path in self._files.items()}
        if self.username is not None:
            protocol = f"sasl_{protocol}"
            config |= {"sasl.mechanism": "PLAIN", "sasl.username": self.username, "sasl.password": self._password}
        config |= {
            "security.protocol": protocol,
            "enable.metrics.push": False,
            "queued.max.messages.kbytes": 4096,  # the default reads 64 MB ahead
            "fetch.wait.max.ms": 100,  # a look at the partitions' ends waits behind a fetch
            "fetch.queue.backoff.ms": 10,
            "reconnect.backoff.max.ms": 2000,
        }
        config |= self.settings | {name: needed_secret(variable) for name, variable in self.settings_env.items()}
        check_config(config)
        # The client would pass over a gap in silence.
        self._config = config | _FIXED_SETTINGS | {"bootstrap.servers": url["hosts"], "auto.offset.reset": "error"}

    def address(self) -> str:
        return f"{'' if '://' in self.url else 'kafka://'}{self.url.rstrip('/')}/{self.topic}"

    def likeness(self, address: str) -> int:
        """Offsets are a topic's. The reader notices if the cluster is another."""
        return address.startswith("kafka") and address.rpartition("/")[2].partition(" ")[0] == self.topic

    def follow(self, inbox: Inbox, stop: Event) -> None:
        from .reader import Reader

        intake = Intake(self, inbox, stop)
        config = self._config | {"group.id": self.group or inbox.identity}
        intake.run_with_retries(lambda: Reader(config, self.topic, self.start == "end", intake).run())
