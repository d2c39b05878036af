"""The context, the metrics' values and the events of the decisions in a ledger, by their numbers. Most have none."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

from fedbandit_protocol.context.features import Features, Given
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.spec import Spec

MAX_EVENTS = 1000
"""Of one decision."""
_DIGEST = 8


class Details:
    def __init__(self, spec: Spec) -> None:
        self.features, self._metrics = Features.of(spec), dict(sorted(spec.metrics.items()))
        self.has_defaults = any(metric.default is not None for metric in self._metrics.values())
        self.contexts: dict[int, Given] = {}
        self.values: dict[int, dict[str, float]] = {}
        self._events: dict[int, bytes] = {}

    def take_value(self, number: int, metric: str, value: float) -> list[float] | None:
        """The metrics' values that count now. One with a default counts when the window closes, as a reward does."""
        self.values.setdefault(number, {})[metric] = value
        if self._metrics[metric].default is not None:
            return None
        return [value if name == metric else math.nan for name in self._metrics]

    def values_at_close(self, number: int) -> list[float]:
        given = self.values.get(number, {})
        return [math.nan if m.default is None else given.get(name, m.default) for name, m in self._metrics.items()]

    def has_event(self, numbers: Iterable[int], metric: str | None, event: str) -> bool:
        digest = _digest(metric, event)
        return any(digest in self._events.get(number, b"") for number in numbers)

    def add_event(self, number: int, metric: str | None, event: str) -> None:
        if len(known := self._events.get(number, b"")) >= MAX_EVENTS * _DIGEST:
            raise InputError(f"a decision takes at most {MAX_EVENTS:,} events")
        self._events[number] = known + _digest(metric, event)

    def forget(self, numbers: range) -> None:
        for table in (self.contexts, self.values, self._events):
            for number in numbers if table else ():
                table.pop(number, None)

    def entry(self, made: range, rewarded: list[int]) -> list[Any]:
        """For the journal, those of the decisions that have been made or rewarded since its last entry."""
        contexts = [(number, self.contexts[number]) for number in (made if self.contexts else ())]
        values = [(number, dict(self.values[number])) for number in rewarded if number in self.values]
        return [contexts, values, [(number, self._events[number]) for number in {*rewarded} if number in self._events]]

    def restore(self, entry: list[Any], first: int) -> None:
        contexts, values, events = ([pair for pair in pairs if pair[0] >= first] for pairs in entry)
        self.contexts.update((number, tuple(given)) for number, given in contexts)
        self.values.update(values)
        self._events.update(events)


def _digest(metric: str | None, event: str) -> bytes:
    return hashlib.blake2b(repr((metric, event)).encode(), digest_size=_DIGEST).digest()
