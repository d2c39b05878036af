"""One connection to an MQTT broker.

MQTT has no offsets. A message that was saved but not yet acknowledged comes again with its packet id and the DUP
flag. A broker that has crashed goes back to the queue that it last saved, and sends that again without the flag. So the
position is a mark (packet id and checksum) for each of the latest messages. It also names the topics that the session
may be subscribed to.
"""

import re
import selectors
import socket
import ssl
import time
import zlib
from typing import Any

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, MQTTv311, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fedbandit_protocol.errors import FedbanditError

from ..intake import POLL_SECONDS, Intake

_BATCH = 256
"""The most messages that are saved but not acknowledged at one time."""
_MARKS = 4096
_KEEPALIVE = 30
_SETTLE_SECONDS = 0.25
"""How long a broker gets to start sending a kept session's backlog."""
_BACKLOG_SECONDS = 60.0
"""Where messages never pause, they are taken to have waited no longer than this."""
_PROBE_SECONDS, _BUSY_PROBE_SECONDS = 1.0, 0.05
_NO_TOPIC = "fedbandit/probe"
"""Unsubscribing from it makes a round trip that changes nothing."""


def new_client(
    client_id: str, version: str, username: str | None, password: str | None, tls: ssl.SSLContext | None
) -> Client:
    """A client whose session the broker keeps, and which acknowledges only when told to."""
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if version == "5" else False,
        protocol=MQTTv5 if version == "5" else MQTTv311,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    client.username_pw_set(username, password)
    if tls:
        client.tls_set_context(tls)
    return client


class Session:
    def __init__(self, client: Client, topic: str, intake: Intake) -> None:
        self._client, self._topic, self._intake = client, topic, intake
        position: Any = intake.inbox.position()
        self._marks: list[int] = list(position["marks"]) if position else []
        self._replayable = set(self._marks)
        """The marks of earlier connections, until this one's backlog ends. Later, a packet id may be in use anew."""
        self._had_session = position is not None
        self._topics: list[str] = list(dict.fromkeys([topic, *(position["topics"] if position else ())]))
        self._arrived: list[MQTTMessage] = []
        self._refusal: str | None = None
        self._settled_at = self._since = time.monotonic()
        self._probe_id: int | None = None
        self._probed_at = self._next_probe_at = 0.0
        self._nothing_arrived = self._subscribed = self._probe_answered = False
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_unsubscribe = self._on_unsubscribe
        client.on_message = lambda _client, _data, message: self._arrived.append(message)

    def run(self, host: str, port: int, session_expiry: int) -> None:
        """Carry messages until the stop, or raise when the connection ends."""
        connection = self._connect(host, port, session_expiry)
        with connection, selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            while not self._intake.stop.is_set():
                wait = POLL_SECONDS if self._nothing_arrived else _BUSY_PROBE_SECONDS
                while (
                    self._connected()
                    and len(self._arrived) < _BATCH
                    and (_has_buffered_bytes(connection) or selector.select(wait))
                ):
                    self._client.loop_read()
                    wait = 0
                self._take()
                self._client.loop_write()
                self._client.loop_misc()
                if not self._connected():
                    raise FedbanditError(self._refusal or self._why_disconnected())
                self._check_progress()
            self._client.disconnect()

    def _connect(self, host: str, port: int, session_expiry: int) -> socket.socket:
        options: dict[str, Any] = {}
        if self._client.protocol == MQTTv5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.ReceiveMaximum = session_expiry, _BATCH
            options = {"clean_start": False, "properties": properties}
        self._client.connect(host, port, _KEEPALIVE, **options)
        connection = self._client.socket()
        if not isinstance(connection, socket.socket):
            raise FedbanditError(self._why_disconnected())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # the broker waits for acknowledgements
        return connection

    def _connected(self) -> bool:
        return self._refusal is None and self._client.socket() is not None

    def _why_disconnected(self) -> str:
        if self._subscribed:
            return "the connection to the broker was lost"
        return "the broker closed the connection; check the port, TLS and `version`"

    def _on_connect(self, _client: Client, _data: Any, flags: ConnectFlags, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure:
            self._refusal = f"the broker refused the connection: {reason}"
            return
        self._since = time.monotonic()
        self._settled_at = self._since + _SETTLE_SECONDS * flags.session_present
        if not flags.session_present:
            self._marks, self._topics = [], [self._topic]  # packet ids start afresh
            self._replayable = set()
            if self._had_session:
                self._intake.inbox.warn("the broker had lost our session: messages sent while we were away may be lost")
        self._client.subscribe(self._topic, qos=1)

    def _on_subscribe(self, _client: Client, _data: Any, _id: int, reasons: list[ReasonCode], _: Any) -> None:
        if reasons[0].is_failure:
            self._refusal = f"the broker refused the subscription: {reasons[0]}"
            return
        self._subscribed = True
        self._save([])

    def _on_unsubscribe(self, _client: Client, _data: Any, packet_id: int, _reasons: Any, _: Any) -> None:
        self._probe_answered |= packet_id == self._probe_id

    def _save(self, bodies: list[bytes]) -> None:
        self._intake.take(bodies, {"format": 1, "marks": list(self._marks), "topics": list(self._topics)})

    def _take(self) -> None:
        arrived, self._arrived = self._arrived, []
        known, marks, fresh = set(self._marks[-2 * _BATCH :]) if arrived else (), [], []
        for message in arrived:
            mark = message.mid << 32 | zlib.crc32(message.payload)
            # A retained message is an old one, sent again with every subscription.
            if not message.retain and self._is_ours(message.topic):
                self._nothing_arrived = False
                if not (mark in self._replayable or (message.dup and mark in known)):
                    marks += [mark] * (message.qos > 0)
                    fresh.append(bytes(message.payload))
                self._replayable.discard(mark)
                if message.qos == 0:
                    self._intake.inbox.warn("messages come at QoS 0, which an outage may lose; publish with QoS 1")
        if fresh:
            self._marks = [*self._marks, *marks][-_MARKS:]
            self._save(fresh)
        for message in arrived:
            self._client.ack(message.mid, message.qos)

    def _is_ours(self, topic: str) -> bool:
        """An earlier topic's is, until its backlog has been taken. Without state, such a topic cannot be known."""
        return any(topic_matches_sub(re.sub(r"^\$(share/[^/]+|queue)/", "", own), topic) for own in self._topics)

    def _check_progress(self) -> None:
        """MQTT does not say where a backlog ends. It has, when all is acknowledged and a round trip brings nothing.

        The round trip also ends the subscriptions to earlier topics.
        """
        now = time.monotonic()
        if self._probe_answered:
            quiet = self._nothing_arrived and self._probed_at >= self._settled_at
            if quiet or self._probed_at > self._since + _BACKLOG_SECONDS:
                self._replayable = set()
                self._intake.caught_up(self._probed_at - (0 if quiet else _BACKLOG_SECONDS))
            if quiet and len(self._topics) > 1:
                self._topics = [self._topic]
                self._save([])
            self._probe_id, self._probe_answered = None, False
            self._next_probe_at = now + (_PROBE_SECONDS if quiet else _BUSY_PROBE_SECONDS)
        if self._subscribed and self._probe_id is None and now >= self._next_probe_at:
            self._probed_at, self._nothing_arrived = now, True
            _, self._probe_id = self._client.unsubscribe(self._topics[1:] or [_NO_TOPIC])


def _has_buffered_bytes(connection: socket.socket) -> bool:
    return isinstance(connection, ssl.SSLSocket) and connection.pending() > 0
