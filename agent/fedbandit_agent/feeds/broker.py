"""The settings that feeds from a broker share: its address, a login and TLS."""

from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from fedbandit_protocol.errors import InputError

from ..secrets import Variable, needed_secret
from .base import Feed, FilePath


class BrokerFeed(Feed):
    url: str = Field(repr=False)
    username: str | None = None
    password: str | None = Field(None, repr=False)
    password_env: Variable | None = None
    ca: FilePath | None = None
    cert: FilePath | None = None
    cert_key: FilePath | None = None

    _files: dict[str, str] = PrivateAttr()
    _password: str | None = PrivateAttr()

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if "@" in self.url:
            raise InputError("`url` cannot hold a login; give `username` and `password_env`")
        if self.password is not None and self.password_env:
            raise InputError("give either `password` or `password_env`")
        if (self.password is not None or self.password_env) and self.username is None:
            raise InputError("a password needs a `username`")
        if self.cert_key and not self.cert:
            raise InputError("`cert_key` needs its `cert`")
        return self

    def prepare(self, folder: Path) -> None:
        self._password = needed_secret(self.password_env) if self.password_env else self.password
        self._files = {key: str(folder / path) for key in ("ca", "cert", "cert_key") if (path := getattr(self, key))}
        for key, path in self._files.items():
            if not Path(path).is_file():
                raise InputError(f"`{key}` names {path}, but there is no such file", key)
