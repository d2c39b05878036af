"""What a feed is: a `[[feeds]]` table's settings, and a loop that carries messages to an agent."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import Model, Name, Value

from ..rewards import RewardEvent, Status

FilePath = Annotated[str, Field(pattern="^[^\x00]+$")]
_JsonPath = Annotated[str, Field(min_length=1, max_length=200)]


class Inbox(ABC):
    """The agent, as one feed sees it."""

    aside: Path | None
    """The file for this feed's bad messages; None for an agent that keeps nothing on disk."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """Letters, digits and dashes that differ for every experiment, agent and feed, and stay across restarts."""

    @abstractmethod
    def position(self) -> JsonValue:
        """What the last `take` saved, in this process or an earlier one; None at first."""

    @abstractmethod
    def take(self, events: Sequence[RewardEvent | None], position: JsonValue = None) -> list[Status]:
        """Count the rewards and save them with the position, all or nothing. It returns once they are on disk, so
        acknowledge after it. None stands for a message that could not be read, and is counted as `invalid`; so is a
        value that `[reward]` refuses. On a `FedbanditError`, such as a full disk, give the same events again later.
        """

    @abstractmethod
    def caught_up(self, seconds_ago: float = 0.0) -> None:
        """Say that all which was sent until so long ago has been taken. Say it every second or so: a window closes only
        once its end has been covered, so an outage, even one that nobody has noticed, turns no reward into a miss."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Say that messages may have been lost. It stays in the status."""

    def lost(self, messages: int) -> None:  # noqa: B027 (not every inbox counts them)
        """Say that so many messages have gone unread. They count as `expired` in the experiment's `delivery`."""

    @abstractmethod
    def trouble(self, message: str | None) -> None:
        """Say why the feed is not running, for logs and status, or None when it is again. It may be repeated."""


class Fields(Model):
    """Where a reward's parts are in a message, as paths such as `user.id`."""

    id: _JsonPath | None = None
    key: _JsonPath | None = None
    value: _JsonPath | None = None
    time: _JsonPath | None = None
    metric: _JsonPath | None = None
    event: _JsonPath | None = None


class Feed(Model):
    kind: str
    fields: Fields | None = None
    value: Value | None = None
    """The reward, where none is read."""
    metric: Name | None = None
    """The metric that its values are of, where none is read."""

    @model_validator(mode="after")
    def _gives_rewards(self) -> Self:
        if self.fields and not (self.fields.id or self.fields.key):
            raise InputError("`fields` must say where the decision's `id` or `key` is")
        if self.fields and not self.fields.value and self.value is None:
            raise InputError("`fields` must say where the `value` is, unless the feed has a `value` of its own")
        return self

    def prepare(self, folder: Path) -> None:
        """Raise `InputError` if the feed could never run. Paths are relative to `folder`, the experiment file's."""

    @abstractmethod
    def address(self) -> str:
        """What it reads, without any secret: its name in status and logs."""

    def likeness(self, address: str) -> int:
        """How likely it is the feed that had this other address, and so goes on from its position; 0 if it is not."""
        return 0

    @abstractmethod
    def follow(self, inbox: Inbox, stop: Event) -> None:
        """Carry messages to the inbox, in a thread of its own and through any outage, until `stop` is set."""
