"""One connection to an MQTT broker.

MQTT has no offsets. A message that was saved but not yet acknowledged comes again with its packet id and the DUP
flag, so the position is a mark (packet id and checksum) for each of the latest messages.
"""

import selectors
import socket
import ssl
import time
import zlib
from typing import Any

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fedbandit_protocol.errors import FedbanditError

from ..intake import POLL_SECONDS, Intake

_BATCH = 256
"""The most messages that are saved but not acknowledged at one time."""
_MARKS = 2 * _BATCH
"""A batch's acknowledgements may be lost on their way while the next batch is saved."""
_KEEPALIVE = 30
_SETTLE_SECONDS = 0.25
"""How long a broker gets to start sending a kept session's backlog."""
_BACKLOG_SECONDS = 60.0
"""After this long, messages that never pause are taken to be new ones."""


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
        self._arrived: list[MQTTMessage] = []
        self._refusal: str | None = None
        self._settled_at = self._since = time.monotonic()
        self._awaiting_suback = self._nothing_arrived = self._subscribed = self._backlog_taken = False
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = lambda _client, _data, message: self._arrived.append(message)

    def run(self, host: str, port: int, session_expiry: int) -> None:
        """Carry messages until the stop, or raise when the connection ends."""
        connection = self._connect(host, port, session_expiry)
        with connection, selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            while not self._intake.stop.is_set():
                wait = POLL_SECONDS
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
                self._check_backlog()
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
            self._marks = []  # packet ids start afresh
        self._subscribe()

    def _subscribe(self) -> None:
        self._awaiting_suback = self._nothing_arrived = True
        self._client.subscribe(self._topic, qos=1)

    def _on_subscribe(self, _client: Client, _data: Any, _id: int, reasons: list[ReasonCode], _: Any) -> None:
        if reasons[0].is_failure:
            self._refusal = f"the broker refused the subscription: {reasons[0]}"
            return
        self._awaiting_suback, self._subscribed = False, True
        self._intake.trouble(None)

    def _take(self) -> None:
        arrived, self._arrived = self._arrived, []
        known, marks, fresh = set(self._marks) if arrived else (), [], []
        for message in arrived:
            mark = message.mid << 32 | zlib.crc32(message.payload)
            if not message.retain:  # a retained message is an old one, sent again with every subscription
                self._nothing_arrived = False
                marks += [mark] * (message.qos > 0)
                fresh += [] if message.dup and mark in known else [bytes(message.payload)]
        if fresh:
            self._marks = [*self._marks, *marks][-_MARKS:]
            self._intake.take(fresh, {"format": 1, "marks": list(self._marks)})
        for message in arrived:
            self._client.ack(message.mid, message.qos)

    def _check_backlog(self) -> None:
        """MQTT does not say where a backlog ends. It has, when all is acknowledged and a round trip brings nothing."""
        if self._backlog_taken or self._awaiting_suback or not self._subscribed:
            return
        now = time.monotonic()
        if (self._nothing_arrived and now >= self._settled_at) or now > self._since + _BACKLOG_SECONDS:
            self._backlog_taken = True
            self._intake.caught_up()
        elif not self._nothing_arrived:
            self._subscribe()


def _has_buffered_bytes(connection: socket.socket) -> bool:
    return isinstance(connection, ssl.SSLSocket) and connection.pending() > 0
