"""Three sites find the fastest of four mirrors by timing real requests.

    python examples/mirrors/mirrors.py

The mirrors are paths on a local web server. One is quick, two are slower, and one fails at once, which must not make
it look fast.
"""

import random
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DELAYS = {"/near": 0.01, "/far": 0.06, "/busy": 0.12}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(DELAYS.get(self.path, 0) * random.uniform(0.5, 1.5))
        self.send_response(200 if self.path in DELAYS else 503)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as web, tempfile.TemporaryDirectory() as folder:
    threading.Thread(target=web.serve_forever, daemon=True).start()
    file = Path(folder, "mirrors.toml")
    file.write_text(Path(__file__).with_suffix(".toml").read_text().replace(":8080/", f":{web.server_port}/"))
    sys.exit(subprocess.call([sys.executable, "-m", "fedbandit", "run", file, *sys.argv[1:]]))
