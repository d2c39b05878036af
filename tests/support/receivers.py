"""A webhook's receiver on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    """It answers with `status`, once `open` is set. `taken` has the headers and body of each post that got a 2xx."""

    def __init__(self):
        self.status, self.open, self.posts, self.taken = 204, threading.Event(), 0, []
        self.open.set()

    def events(self):
        return [json.loads(body) for _, body in self.taken]


@contextmanager
def receiving():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            receiver.posts += 1
            receiver.open.wait(60)
            if (status := receiver.status) < 300:
                receiver.taken.append((self.headers, body))
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.url = f"http://127.0.0.1:{server.server_port}/hooks/a-secret-path"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.open.set()
            server.shutdown()
