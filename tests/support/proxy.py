"""A TCP proxy on loopback that counts and keeps what crosses it, and can lose a reply or stall."""

import contextlib
import socket
import threading


class Proxy:
    """`with Proxy(server.port) as proxy: proxy.url`

    `lose_replies` holds the numbers, from 1, of the syncs whose reply is dropped, with its connection, once the server
    has given it. While `flowing` is clear, requests are held; and replies while `replying` is.
    """

    def __init__(self, port, lose_replies=()):
        self._port, self._lose = port, set(lose_replies)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.up, self.down, self.syncs, self.lost = bytearray(), bytearray(), 0, 0
        self.flowing, self.replying = threading.Event(), threading.Event()
        self.flowing.set()
        self.replying.set()
        self._lock, self._sockets, self._threads = threading.Lock(), [], []

    def __enter__(self):
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.replying.set()
        _cut(self._listener)
        self._threads[0].join()
        _cut(*self._sockets)
        for thread in self._threads:
            thread.join()
        for end in (self._listener, *self._sockets):
            end.close()

    def _spawn(self, target, *arguments):
        self._threads.append(thread := threading.Thread(target=target, args=arguments, daemon=True))
        thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server, doomed = self._listener.accept()[0], socket.socket(), threading.Event()
                self._sockets += client, server
                if server.connect_ex(("127.0.0.1", self._port)):
                    _cut(client)
                    continue
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._spawn(self._requests, client, server, doomed)
                self._spawn(self._replies, client, server, doomed)

    def _requests(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                self.flowing.wait()
                with self._lock:
                    self.up += data
                    if data.startswith(b"POST ") and b"/sync HTTP" in data:
                        self.syncs += 1
                        if self.syncs in self._lose:
                            doomed.set()
                server.sendall(data)
        _cut(client, server)

    def _replies(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                self.replying.wait()
                with self._lock:
                    if doomed.is_set():
                        self.lost += 1
                        break
                    self.down += data
                client.sendall(data)
        _cut(client, server)


def _cut(*ends):
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
