"""fedbandit beside Flower, River and MABWiser, each pair in turn in one run. Prints the tables of docs/performance.md.

    python -m benchmarks.peers [exchange] [decisions]

The peers are installed into .venv-peers, and run there with their telemetry off.
"""

import sys

from . import decisions, environment, exchange

PARTS = {"exchange": exchange.compare, "decisions": decisions.compare}

if set(sys.argv[1:]) - set(PARTS):
    sys.exit(__doc__)
environment.install()
for part in sys.argv[1:] or PARTS:
    PARTS[part]()
