"""The `python` source: the user's function is given the arm, and returns the reward."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import SupportsFloat

from pydantic import PrivateAttr, field_validator

from fedbandit_protocol.errors import FedbanditError, InputError, shown
from fedbandit_protocol.experiment.spec import Spec

from ..loading import load_object
from ..rows import Rows
from .acting import ActingRewards, ActingSource
from .base import Outline, Rewards


class Python(ActingSource):
    function: str

    _folder: Path = PrivateAttr()

    @field_validator("function")
    @classmethod
    def _two_parts(cls, name: str) -> str:
        if name.count(":") != 1 or ".py:" in name:
            raise InputError(f'write it as "module:function", without ".py", not {shown(name)}')
        return name

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        self._folder = folder.resolve()
        self.load(site or "")
        return Outline()

    def load(self, agent: str) -> Callable[[str], object]:
        """The function. If it has a parameter called `agent`, that gets the agent's name."""
        function = load_object(self.function, self._folder)
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise InputError(f"{self.function} must be a plain function that takes the arm", "function")
        try:
            signature = inspect.signature(function)
        except ValueError:  # one that is written in C
            return function
        named = {"agent": agent} if "agent" in signature.parameters else {}
        try:
            signature.bind("arm", **named)
        except TypeError:
            raise InputError(f"{self.function} must take (arm) or (arm, agent), not {signature}", "function") from None
        return partial(function, **named)

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        return PythonRewards(self, spec, rows.names[0])


class PythonRewards(ActingRewards):
    def __init__(self, source: Python, spec: Spec, agent: str) -> None:
        super().__init__(spec, source.pace, source.failure)
        self._source, self._agent = source, agent

    @cached_property
    def _function(self) -> Callable[[str], object]:
        return self._source.load(self._agent)

    def act(self, arm: str) -> float | None:
        try:
            value = self._function(arm)
            if value is None or isinstance(value, SupportsFloat):
                return None if value is None else float(value)
        except Exception as error:  # the user's function may raise anything
            raise FedbanditError(f"{self._source.function} raised {error!r}") from error
        raise FedbanditError(f"{self._source.function} returned {shown(value)}, not a number or None")
