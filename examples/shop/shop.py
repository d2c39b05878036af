"""Two shops choose which offer to show, and learn of orders only later, from a file that their checkout writes.

    python examples/shop/shop.py

On phones the discount sells best, and at once. On desktops free shipping does, but slowly: an agent that trusted the
first results would miss it. The gift sells well everywhere, but its page often fails, so a guardrail pauses it.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

FEDBANDIT = [sys.executable, "-m", "fedbandit"]
FILE = Path(__file__).with_suffix(".toml")
OFFERS = {
    "discount": ({"phone": 0.4, "desktop": 0.1}, 0.05, 0.01),
    "free-shipping": ({"phone": 0.1, "desktop": 0.5}, 1.5, 0.01),
    "gift": ({"phone": 0.5, "desktop": 0.5}, 0.5, 0.3),
}
"""Each offer's chance of an order, the seconds that the order takes, and the chance that its page fails."""
VISITORS = 1500


@contextmanager
def started(folder, *arguments):
    """Run a fedbandit command, and give the address that it prints."""
    command = [*FEDBANDIT, *arguments, "--quiet"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def check_out(folder, customer):
    with (folder / "orders.jsonl").open("a") as orders:
        line = json.dumps({"order": f"for {customer}", "customer": {"id": customer}, "items": 1}) + "\n"
        orders.write(line * random.choice([1, 2]))  # a checkout may write an order twice, and it counts once


def trade(folder, server):
    """One shop, with its agent beside it."""
    folder.mkdir()
    shutil.copy(FILE, folder)
    (folder / "orders.jsonl").touch()
    options = ["--name", folder.name, "--server", server, "--state", "state", "--listen", "127.0.0.1:0"]
    with ExitStack() as held:
        address = held.enter_context(started(folder, "agent", FILE.name, *options))
        agent = held.enter_context(httpx.Client(base_url=address, timeout=60, trust_env=False))
        for number in range(VISITORS):
            customer, device = f"{folder.name}-{number}", random.choice(["phone", "desktop"])
            visit = {"key": customer, "context": {"device": device}}
            chances, delay, failures = OFFERS[agent.post("/v1/decisions", json=visit).raise_for_status().json()["arm"]]
            agent.post("/v1/rewards", json={"key": customer, "metric": "errors", "value": random.random() < failures})
            if random.random() < chances[device]:
                threading.Timer(delay, check_out, (folder, customer)).start()
            time.sleep(0.002)
        while agent.get("/v1/status").json()["pending"]:
            time.sleep(0.2)


with tempfile.TemporaryDirectory() as temporary, started(temporary, "serve", FILE.resolve(), "--port", "0") as server:
    print(f"The shops are open for about 15 seconds. Watch at {server}/", flush=True)
    with ThreadPoolExecutor() as shops:
        list(shops.map(trade, [Path(temporary, "berlin"), Path(temporary, "osaka")], [server] * 2))
    subprocess.run([*FEDBANDIT, "status", "offers", "--server", server, *sys.argv[1:]], check=True)
