"""Three sites find the fastest of four mirrors by timing real requests.

    python examples/mirrors/mirrors.py

The mirrors are paths on a local web server. One is quick, two are slower, and one fails at once, which must not make
it look fast. Part of the way through, the quick one fails too, and later it recovers: the traffic follows.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DELAYS = {"/near": 0.01, "/far": 0.06, "/busy": 0.12}
OUTAGE = range(600, 900)
"""The requests, of all sites together, during which the near mirror is down."""
requests = itertools.count()
served = {"before the outage": Counter(), "during it": Counter(), "after it": Counter()}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        number = next(requests)
        list(served.values())[(number >= OUTAGE.start) + (number >= OUTAGE.stop)][self.path[1:]] += 1
        works = self.path in DELAYS and not (self.path == "/near" and number in OUTAGE)
        time.sleep(works * DELAYS.get(self.path, 0) * random.uniform(0.5, 1.5))
        self.send_response(200 if works else 503)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as web, tempfile.TemporaryDirectory() as folder:
    threading.Thread(target=web.serve_forever, daemon=True).start()
    file = Path(folder, "mirrors.toml")
    file.write_text(Path(__file__).with_suffix(".toml").read_text().replace(":8080/", f":{web.server_port}/"))
    status = subprocess.call([sys.executable, "-m", "fedbandit", "run", file, *sys.argv[1:]])
for period, counts in served.items():
    print(f"Requests {period}:", ", ".join(f"{mirror} {count}" for mirror, count in counts.most_common()))
sys.exit(status)
