"""An HTTP gateway on loopback, which passes requests on to a server unless it is told to answer them itself."""

import gzip
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def gateway(port, answer=lambda request: None, compress=False):
    """Gives its URL. `answer` gives a status, headers and a body; or None. It may change the request's `path`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self) or self._from_server(body)
            self.send_response(status)
            for name, value in (headers | {"content-length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def _from_server(self, body):
            upstream = HTTPConnection("127.0.0.1", port, timeout=60)
            try:
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                body = reply.read()
            finally:
                upstream.close()
            return (
                (reply.status, {"content-encoding": "gzip"}, gzip.compress(body))
                if compress
                else (reply.status, {}, body)
            )

        def handle(self):
            with suppress(OSError):
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
