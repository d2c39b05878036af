"""A shop tests two offers against none, from the plan to the decision. Its two sites learn of orders only later, from
a file that their checkout writes, and of refunds later still.

    python examples/shop/shop.py

The offers sell equally well, so neither wins, and both beat the control. The discount does its work on phones, and
free shipping on desktops. The discount also brings more refunds.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

FEDBANDIT = [sys.executable, "-m", "fedbandit"]
FILE = Path(__file__).with_suffix(".toml")
OFFERS = {
    "none": ({"phone": 0.0, "desktop": 0.0}, 0.05),
    "discount": ({"phone": 0.36, "desktop": 0.0}, 0.3),
    "free-shipping": ({"phone": 0.0, "desktop": 0.36}, 0.05),
}
"""What each offer adds to the chance of an order, and the chance that an order is refunded."""
VISITORS = 3000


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
        line = json.dumps({"order": f"for {customer}", "customer": {"id": customer}, "paid": 1}) + "\n"
        orders.write(line * random.choice([1, 2]))  # a checkout may write an order twice, and it counts once


def trade(folder, server):
    """One shop, with its agent beside it."""
    luck = random.Random(folder.name)
    folder.mkdir()
    shutil.copy(FILE, folder)
    (folder / "orders.jsonl").touch()
    options = ["--name", folder.name, "--server", server, "--state", "state", "--listen", "127.0.0.1:0"]
    with ExitStack() as held:
        address = held.enter_context(started(folder, "agent", FILE.name, *options))
        agent = held.enter_context(httpx.Client(base_url=address, timeout=60, trust_env=False))
        refunds = []
        for number in range(VISITORS):
            customer = f"{folder.name}-{number}"
            context = {"device": luck.choice(["phone", "desktop"]), "orders": luck.randrange(5)}
            decision = agent.post("/v1/decisions", json={"key": customer, "context": context}).raise_for_status().json()
            adds, refunded = OFFERS[decision["arm"]]
            if luck.random() < 0.05 + 0.125 * context["orders"] + adds[context["device"]]:
                threading.Timer(0.5, check_out, (folder, customer)).start()
                if luck.random() < refunded:
                    refund = {"id": decision["id"], "metric": "refunds", "value": 1}
                    refunds.append(threading.Timer(3, agent.post, ("/v1/rewards",), {"json": refund}))
                    refunds[-1].start()
        for timer in refunds:
            timer.join()
        agent.post("/v1/drain", json={"wait": 10}).raise_for_status()


subprocess.run([*FEDBANDIT, "plan", FILE, "--baseline", "30%", "--lift", "20%", "--daily", "1000"], check=True)
with tempfile.TemporaryDirectory() as temporary, started(temporary, "serve", FILE.resolve(), "--port", "0") as server:
    print(f"\nThe shop is open for about half a minute. Watch at {server}/\n", flush=True)
    with ThreadPoolExecutor() as shops:
        list(shops.map(trade, [Path(temporary, "berlin"), Path(temporary, "osaka")], [server] * 2))
    subprocess.run([*FEDBANDIT, "status", "offers", "--server", server, *sys.argv[1:]], check=True)
