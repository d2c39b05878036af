"""Feeds, which push rewards to an agent, by `kind`."""

from .base import Feed, Inbox
from .jsonl import Jsonl
from .kafka import Kafka
from .mqtt import Mqtt

__all__ = ["FEEDS", "Feed", "Inbox"]

FEEDS: dict[str, type[Feed]] = {"mqtt": Mqtt, "kafka": Kafka, "jsonl": Jsonl}
