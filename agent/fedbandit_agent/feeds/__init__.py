"""Feeds, which push rewards to an agent, by `kind`."""

from .base import Feed, Inbox

__all__ = ["FEEDS", "Feed", "Inbox"]

FEEDS: dict[str, type[Feed]] = {}
