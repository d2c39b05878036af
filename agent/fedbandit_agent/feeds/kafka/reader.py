"""Reading every partition of a Kafka topic.

The position is each partition's next offset. It is saved with the rewards, so it decides where reading resumes; the
group's offsets are committed afterwards, for lag monitors and for an agent without state. Partitions are assigned
rather than subscribed to: a restarted agent need not wait for the group to give up on the process that it replaces.
"""

import logging
import time
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from fedbandit_protocol.errors import FedbanditError, InputError

from ..intake import POLL_SECONDS, Intake

_BATCH = 1000
_REQUEST_SECONDS = 2.0
_PARTITION_CHECK_SECONDS = 10.0
"""How often it looks for new partitions."""
_SILENT_LOGGER = logging.Logger("fedbandit.kafka", logging.CRITICAL + 1)
"""librdkafka logs every failed connection; its errors reach the user once, as the feed's trouble."""


def check_config(config: dict[str, Any]) -> None:
    """Let the client library judge its settings. It is given no broker, so it connects to nothing."""
    try:
        Consumer(config | {"group.id": "check", "logger": _SILENT_LOGGER}).close()
    except (KafkaException, TypeError, ValueError) as error:
        raise InputError(f"the Kafka client refuses its settings: {_reason(error)}") from None


class Reader:
    def __init__(self, config: dict[str, Any], topic: str, from_end: bool, intake: Intake) -> None:
        self._config, self._topic, self._intake = config, topic, intake
        position: Any = intake.inbox.position()
        self._offsets = {int(number): offset for number, offset in position["offsets"].items()} if position else {}
        self._from_end = from_end and position is None
        self._assigned: set[int] = set()
        self._backlog: dict[int, int] = {}
        """The partitions that are behind, each with the offset that it had reached when it was assigned."""
        self._last_error: str | None = None
        self._next_check_at = 0.0

    def run(self) -> None:
        """Carry messages until the stop. The client rides out an outage by itself; this raises on other errors."""
        try:
            self._consumer = Consumer(self._config | {"logger": _SILENT_LOGGER, "error_cb": self._on_error})
            try:
                self._read()
            finally:
                self._consumer.close()
        except KafkaException as error:
            raise FedbanditError(_reason(error)) from None

    def _read(self) -> None:
        partitions_known = False
        while not self._intake.stop.is_set():
            if time.monotonic() >= self._next_check_at:
                partitions_known = self._find_partitions() or partitions_known
            if first := self._consumer.consume(1, POLL_SECONDS):
                self._take(first + self._consumer.consume(_BATCH - 1, 0))
            if partitions_known and not self._backlog:
                self._intake.caught_up()

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
        self._next_check_at = 0.0

    def _find_partitions(self) -> bool:
        """Take up any new partition. False if the cluster did not tell."""
        self._next_check_at = time.monotonic() + 5 * POLL_SECONDS
        try:
            topic = self._consumer.list_topics(self._topic, _REQUEST_SECONDS).topics[self._topic]
            if topic.error is None:
                self._assign(sorted(topic.partitions.keys() - self._assigned))
        except KafkaException as error:
            self._intake.trouble(self._last_error or _reason(error))
            return False
        if topic.error is not None:
            self._intake.trouble(topic.error.str())
            missing: bool = topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            self._from_end &= not missing
            return missing  # a topic that does not exist yet has no backlog
        self._next_check_at, self._last_error = time.monotonic() + _PARTITION_CHECK_SECONDS, None
        self._intake.trouble(None)
        return True

    def _assign(self, numbers: list[int]) -> None:
        if not numbers:
            return
        starts, backlog = {}, {}
        for partition in self._consumer.committed([TopicPartition(self._topic, n) for n in numbers], _REQUEST_SECONDS):
            number = partition.partition
            low, high = self._consumer.get_watermark_offsets(partition, _REQUEST_SECONDS) or (0, 0)
            unread = high if self._from_end else low
            start = self._offsets.get(number, partition.offset if partition.offset >= 0 else unread)
            starts[number] = start if low <= start <= high else low
            if starts[number] < high:
                backlog[number] = high
        self._offsets |= starts
        self._save([])
        self._consumer.incremental_assign([TopicPartition(self._topic, *start) for start in starts.items()])
        self._assigned.update(numbers)
        self._backlog |= backlog
        self._from_end = False

    def _take(self, messages: list[Message]) -> None:
        bodies, reached, ended = [], {}, []
        for message in messages:
            number, error = message.partition() or 0, message.error()
            if error is None:
                reached[number] = (message.offset() or 0) + 1
                if (body := message.value()) is not None:  # None is a tombstone
                    bodies.append(body)
            elif error.code() == KafkaError._PARTITION_EOF:
                ended.append(number)
            elif error.fatal():
                raise KafkaException(error)
            else:
                self._intake.trouble(error.str())
        if reached:
            self._offsets |= reached
            self._save(bodies)
            self._consumer.commit(offsets=[TopicPartition(self._topic, *done) for done in reached.items()])
        self._backlog = {n: end for n, end in self._backlog.items() if n not in ended and self._offsets[n] < end}

    def _save(self, bodies: list[bytes]) -> None:
        self._intake.take(bodies, {"format": 1, "offsets": {str(n): offset for n, offset in self._offsets.items()}})


def _reason(error: Exception) -> str:
    cause = error.args[0] if error.args else error
    return cause.str() if isinstance(cause, KafkaError) else str(cause)
