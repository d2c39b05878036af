"""Real carriers for the feeds, on loopback. Each has `settings` for its feed, `send`, and `down` and `up`."""

import ctypes
import getpass
import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import confluent_kafka
import paho.mqtt.publish

from tests.support.needs import program
from tests.support.servers import eventually, free_port, listening

TOPIC = "conversions"


class Carrier:
    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()

    def restart(self):
        self.down()
        self.up()


class Mosquitto(Carrier):
    """It keeps sessions and their messages through a restart. `guarded` configures a second listener, for the feed."""

    def __init__(self, folder, guarded="", saving=""):
        self._program, self._config = program("mosquitto"), folder / "mosquitto.conf"
        self.port = free_port()
        self.guarded_port = next(port for port in iter(free_port, None) if port != self.port)
        self._config.write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\nlog_dest file {folder}/mosquitto.log\n"
            f"persistence true\npersistence_location {folder}/\nmax_queued_messages 100000\nset_tcp_nodelay true\n"
            + saving
            + (f"listener {self.guarded_port} 127.0.0.1\n{guarded}\n" if guarded else "")
            + f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        )
        self.settings = {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{self.port}", "topic": TOPIC}

    def up(self):
        self._process = subprocess.Popen([self._program, "-c", self._config])
        eventually(lambda: self._process.poll() is not None or listening(self.port))
        assert self._process.poll() is None, "Mosquitto did not start"

    def down(self):
        """SIGTERM: Mosquitto writes its queues to disk then, and not with each message."""
        self._process.terminate()
        self._process.wait(60)

    def kill(self):
        """It comes back with what it had last saved."""
        self._process.kill()
        self._process.wait(60)

    def send(self, *messages, qos=1, retain=False, topic=TOPIC):
        paho.mqtt.publish.multiple([(topic, body, qos, retain) for body in messages], "127.0.0.1", self.port)


class KafkaCluster(Carrier):
    """librdkafka's test cluster: one broker in this process, which speaks Kafka's protocol over TCP.

    `down` drops its connections and refuses new ones; its log stays, as on a real broker's disk.
    """

    def __init__(self, folder=None, partitions=3):
        package = Path(confluent_kafka.__file__).parent
        found = [*package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")]
        self._library = ctypes.CDLL(str(found[0]) if found else "librdkafka.so.1")
        self._partitions, self._sent = partitions, 0

    def _call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = returns
        result = function(*arguments)
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    def __enter__(self):
        config, errors = self._call("conf_new", returns=ctypes.c_void_p), ctypes.create_string_buffer(512)
        self._call("conf_set", config, b"log_level", b"0", errors, ctypes.c_size_t(512))
        self._handle = self._call("new", 0, config, errors, ctypes.c_size_t(512), returns=ctypes.c_void_p)
        self._cluster = self._call("mock_cluster_new", self._handle, 1, returns=ctypes.c_void_p)
        assert self._call("mock_topic_create", self._cluster, TOPIC.encode(), self._partitions, 1) == 0
        self.hosts = self._call("mock_cluster_bootstraps", self._cluster, returns=ctypes.c_char_p).decode()
        self.client = {"bootstrap.servers": self.hosts, "log_level": 0, "enable.metrics.push": False}
        self._producer = confluent_kafka.Producer(
            self.client | {"enable.idempotence": True, "reconnect.backoff.max.ms": 200, "linger.ms": 1}
        )
        self.settings = {"kind": "kafka", "url": f"kafka://{self.hosts}", "topic": TOPIC}
        return self

    def __exit__(self, *_):
        del self._producer
        self._call("mock_cluster_destroy", self._cluster, returns=None)
        self._call("destroy", self._handle, returns=None)

    def up(self):
        assert self._call("mock_broker_set_up", self._cluster, 1) == 0

    def down(self):
        assert self._call("mock_broker_set_down", self._cluster, 1) == 0

    def send(self, *messages):
        for body in messages:
            self._sent += 1
            self._producer.produce(TOPIC, body, partition=self._sent % self._partitions)
        assert self._producer.flush(60) == 0


@contextmanager
def kafka_that_refuses_logins():
    """Gives the port of as much of a broker as a failed login takes. The test cluster has no SASL."""
    handshake, versions, authenticate, why = 17, 18, 36, b"Authentication failed: Invalid username or password"
    known = [(3, 0, 4), (handshake, 0, 1), (versions, 0, 0), (authenticate, 0, 0)]
    replies = {
        (versions, 0): struct.pack(">hi", 0, len(known)) + b"".join(struct.pack(">hhh", *each) for each in known),
        (handshake, 1): struct.pack(">hih5s", 0, 1, 5, b"PLAIN"),
        (authenticate, 0): struct.pack(">hh", 58, len(why)) + why + struct.pack(">i", 0),
    }
    unsupported_version = struct.pack(">hihhh", 35, 1, versions, 0, 0)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            key = None
            with suppress(OSError):
                while key != authenticate and (size := self.rfile.read(4)):
                    key, version, number = struct.unpack_from(">hhi", self.rfile.read(int.from_bytes(size)))
                    body = replies.get((key, version), unsupported_version)
                    self.wfile.write(struct.pack(">ii", 4 + len(body), number) + body)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


class LogFile(Carrier):
    """A JSON Lines file. Its restart is a rotation."""

    def __init__(self, folder):
        self.path, self._rotations = folder / "rewards.jsonl", 0
        self.settings = {"kind": "jsonl", "path": str(self.path)}

    def up(self):
        self.path.touch()

    def down(self):
        self._rotations += 1
        self.path.rename(f"{self.path}.{self._rotations}")

    def send(self, *messages):
        with self.path.open("ab") as file:
            file.writelines((body.encode() if isinstance(body, str) else body) + b"\n" for body in messages)


CARRIERS = {"mqtt": Mosquitto, "kafka": KafkaCluster, "jsonl": LogFile}
