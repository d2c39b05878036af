"""An agent's own count of its bytes, beside that of the network interface.

    sudo python -m benchmarks.link [--syncs 100]

It needs Linux, `unshare` and `ip`. It moves into a network namespace of its own, whose loopback carries only one real
agent and its server, and has Ethernet's packet size. The interface counts each IP packet once, with its
headers. The certificate is one of RSA 2048 with an intermediate of the same, as public authorities issue.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import trustme

from fedbandit import Agent
from fedbandit_agent.sync import connection
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from tests.support.servers import ServerProcess

from .fleet_agents import enrol
from .server_bare import ARMS

_PAUSE = 0.25
"""Between syncs: long enough that TCP acknowledges each reply by itself, as it does between real ones."""


def interface() -> np.ndarray:
    """The loopback's bytes and packets. On it, what is received is what was sent."""
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "lo:")
    return np.array(line.split()[1:3], int)


def _certificate(folder: Path) -> list[str | Path]:
    root = trustme.CA(key_type=trustme.KeyType.RSA)
    leaf = root.create_child_ca(key_type=trustme.KeyType.RSA).issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    root.cert_pem.write_to_path(folder / "ca.pem")
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "chain.pem").write_bytes(b"".join(each.bytes() for each in leaf.cert_chain_pems))
    return ["--tls-cert", folder / "chain.pem", "--tls-key", folder / "key.pem"]


def measure(folder: Path, tls: bool, kept: bool, syncs: int) -> np.ndarray:
    """For each sync: the bytes that the agent counts, those that the interface does, and the packets."""
    schedule, chance = {"every": 10**9, "interval": 3600}, Random(0)
    reward = {"kind": "binary", "half_life": "never"}  # A surprise would bring a further sync, on a kept connection.
    spec = parse(Spec, {"name": "mirrors", "arms": ARMS, "reward": reward, "sync": schedule})
    token = enrol(f"sqlite:///{folder}/server.db", spec, ["berlin"])[1]["berlin"]
    connection._IDLE_SECONDS = 55.0 if kept else _PAUSE / 2  # in place of waiting a minute for each sync
    with (
        ServerProcess(folder, *(_certificate(folder) if tls else ()), admin_token="benchmark") as server,
        Agent(server.url, "mirrors", "berlin", token=token, ca=folder / "ca.pem" if tls else None) as agent,
    ):

        def after(count: int) -> np.ndarray:
            for _ in range(count):
                for _ in range(100):
                    decision = agent.decide()
                    agent.reward(decision.id, float(chance.random() < 0.3 + 0.002 * int(decision.arm)))
                assert agent.sync(60)
                time.sleep(_PAUSE)
            traffic = agent.status()["traffic"]
            return np.array([traffic["syncs"], traffic["bytes_up"] + traffic["bytes_down"], *interface()])

        before = after(5)
        made, *counts = after(syncs) - before
    assert made == syncs
    return np.array(counts) / syncs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--syncs", type=int, default=100)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        script = 'ip link set lo mtu 1500 gso_max_segs 1 up && exec "$@"'
        command = [sys.executable, "-m", "benchmarks.link", "--inside", "--syncs", str(options.syncs)]
        sys.exit(subprocess.run(["unshare", "--net", "sh", "-c", script, "sh", *command]).returncode)
    print("for each sync      our count  interface  more by  packets")
    for tls in (False, True):
        for kept in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs, packets = measure(Path(folder), tls, kept, options.syncs)
            case = f"{'TLS' if tls else 'plain'}, {'kept' if kept else 'new'}"
            print(f"{case:18}{ours:10.0f}{theirs:11.0f}{theirs - ours:9.0f}{packets:9.1f}", flush=True)


if __name__ == "__main__":
    main()
