"""Feeds, which push rewards to an agent, by `kind`."""

from .base import Feed, Inbox
from .jsonl.feed import Jsonl
from .kafka.feed import Kafka
from .mqtt.feed import Mqtt

__all__ = ["FEEDS", "Feed", "Inbox"]

FEEDS: dict[str, type[Feed]] = {"mqtt": Mqtt, "kafka": Kafka, "jsonl": Jsonl}
