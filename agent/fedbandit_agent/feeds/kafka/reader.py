"""Reading every partition of a Kafka topic.

The position is each partition's next offset. It is saved with the rewards, so it decides where reading resumes; the
group's offsets are committed afterwards, for lag monitors and for an agent without state. Partitions are assigned
rather than subscribed to: a restarted agent need not wait for the group to give up on the process that it replaces.
"""

import logging
import time
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition
from pydantic import JsonValue

from fedbandit_protocol.errors import FedbanditError, InputError

from ..intake import POLL_SECONDS, Intake

_BATCH = 1000
_REQUEST_SECONDS = 2.0
_PROGRESS_SECONDS = 1.0
_LOGIN_ERRORS = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)
_LOGIN_FAILED = "the login failed; check `username`, the password and sasl.mechanism"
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
        self._cluster: str | None = position and position.get("cluster")
        self._from_end = from_end and position is None
        self._assigned: set[int] = set()
        self._passed: dict[int, int] = {}
        """Where a partition was last found to end. That may be past its last message, behind a transaction's marker."""
        self._ends: dict[int, int] | None = None
        self._ends_at = 0.0
        """Where the partitions ended at that time, until all have been read so far."""
        self._last_error: str | None = None
        self._next_check_at = 0.0

    def run(self) -> None:
        """Carry messages until the stop. The client rides out an outage by itself; this raises on other errors."""
        try:
            config = self._config | {"logger": _SILENT_LOGGER}
            with (
                closing(Consumer(config | {"error_cb": self._on_error})) as self._consumer,
                # For the first one, a partition ends where an open transaction begins, although messages wait there.
                closing(Consumer(config | {"isolation.level": "read_uncommitted"})) as self._end_finder,
            ):
                self._read()
        except KafkaException as error:
            raise FedbanditError(_reason(error)) from None

    def _read(self) -> None:
        partitions_known = False
        while not self._intake.stop.is_set():
            if time.monotonic() >= self._next_check_at:
                partitions_known = self._find_partitions() or partitions_known
            if first := self._consumer.consume(1, POLL_SECONDS):
                self._take(first + self._consumer.consume(_BATCH - 1, 0))
            if partitions_known:
                self._check_progress()

    def _check_progress(self) -> None:
        if self._ends is None and time.monotonic() >= self._ends_at + _PROGRESS_SECONDS:
            self._ends_at, latest = (
                time.monotonic(),
                [TopicPartition(self._topic, n, OFFSET_END) for n in self._assigned],
            )
            self._end_finder.poll(0)  # which discards its errors, as the first one has them too
            try:
                found = self._end_finder.offsets_for_times(latest, _REQUEST_SECONDS) if latest else []
            except KafkaException as error:
                self._intake.trouble(self._last_error or _reason(error))
                self._next_check_at = 0.0
                return
            if not any(partition.error for partition in found):
                self._ends = {partition.partition: partition.offset for partition in found}
        if self._ends is not None and all(
            max(self._offsets[n], self._passed.get(n, 0)) >= end for n, end in self._ends.items()
        ):
            self._ends = None
            self._intake.caught_up(self._ends_at)

    def _on_error(self, error: KafkaError) -> None:
        """The connection that a failed login closes must not hide why."""
        if error.code() in _LOGIN_ERRORS:
            self._last_error = f"{_LOGIN_FAILED}: {error.str()}"
        elif error.code() != KafkaError._ALL_BROKERS_DOWN and not (self._last_error or "").startswith(_LOGIN_FAILED):
            self._last_error = error.str()
        self._next_check_at = 0.0

    def _find_partitions(self) -> bool:
        """Take up any new partition. False if the cluster did not tell."""
        self._next_check_at = time.monotonic() + 5 * POLL_SECONDS
        try:
            cluster = self._consumer.list_topics(self._topic, _REQUEST_SECONDS)
            if not self._assigned and self._cluster not in (None, cluster.cluster_id):
                self._offsets = {}
            topic, self._cluster = cluster.topics[self._topic], cluster.cluster_id
            if topic.error is None:
                self._assign(sorted(topic.partitions.keys() - self._assigned))
        except KafkaException as error:
            if not self._assigned:
                self._consumer.poll(0)  # which delivers the errors that tell why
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
        starts = {}
        for partition in self._consumer.committed([TopicPartition(self._topic, n) for n in numbers], _REQUEST_SECONDS):
            number = partition.partition
            low, high = self._consumer.get_watermark_offsets(partition, _REQUEST_SECONDS) or (0, 0)
            unread = high if self._from_end else low
            start = self._offsets.get(number, partition.offset if partition.offset >= 0 else unread)
            starts[number] = start if low <= start <= high else low
            if start < low:
                self._intake.inbox.warn(
                    "the topic had dropped messages before they were read: any rewards in them are lost"
                )
                self._intake.inbox.lost(low - start)
        self._offsets |= starts
        self._save([])
        self._consumer.incremental_assign([TopicPartition(self._topic, *start) for start in starts.items()])
        self._assigned.update(numbers)
        self._from_end = False

    def _take(self, messages: list[Message]) -> None:
        bodies, reached, failure = [], {}, None
        for message in messages:
            number, error = message.partition() or 0, message.error()
            if error is None:
                reached[number] = (message.offset() or 0) + 1
                if (body := message.value()) is not None:  # None is a tombstone
                    bodies.append(body)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._passed[number] = message.offset() or 0
            elif error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
                failure = error  # The next attempt finds the gap, and counts it.
            else:
                self._intake.trouble(error.str())
        if reached:
            self._offsets |= reached
            self._save(bodies)
            self._consumer.commit(offsets=[TopicPartition(self._topic, *done) for done in reached.items()])
        if failure:
            raise KafkaException(failure)

    def _save(self, bodies: list[bytes]) -> None:
        offsets: JsonValue = {str(number): offset for number, offset in self._offsets.items()}
        self._intake.take(bodies, {"format": 1, "offsets": offsets, "cluster": self._cluster})


def _reason(error: Exception) -> str:
    cause = error.args[0] if error.args else error
    return cause.str() if isinstance(cause, KafkaError) else str(cause)
