"""FedUCB-UE on Flower, as lean as Flower allows: one gRPC stream for each agent, raw bytes, and no evaluation.

    on_flower.py (server | AGENT) PORT AGENTS EVERY CENTRES

It runs in the peers' environment. The server prints the number of each meeting as it closes.
"""

import json
import math
import sys

import numpy as np
from flwr.common import Code, FitRes, Parameters, Status

role, address = sys.argv[1], f"127.0.0.1:{sys.argv[2]}"
AGENTS, EVERY, CENTRES = int(sys.argv[3]), int(sys.argv[4]), np.array(json.loads(sys.argv[5]))
MOST_MEETINGS = 5000


def packed(means, counts):
    return Parameters([means.tobytes() + counts.astype(np.uint32).tobytes()], "")


def unpacked(parameters):
    data, arms = parameters.tensors[0], len(CENTRES)
    return np.frombuffer(data, float, arms), np.frombuffer(data, np.uint32, arms, 8 * arms).astype(float)


def serve():
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    class Meeting(FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            if failures:
                sys.exit(f"{len(failures)} agents failed")
            means, counts = zip(*(unpacked(result.parameters) for _, result in results), strict=True)
            print(server_round, flush=True)
            return packed(np.mean(means, 0), np.max(counts, 0)), {}

        def configure_evaluate(self, *_, **__):
            return []

    start = packed(np.zeros(len(CENTRES)), np.ones(len(CENTRES)))
    strategy = Meeting(min_fit_clients=AGENTS, min_available_clients=AGENTS, initial_parameters=start)
    start_server(server_address=address, config=ServerConfig(MOST_MEETINGS), strategy=strategy)


def play(agent):
    from flwr.client import Client, start_client

    random = np.random.default_rng(agent)
    truth = random.normal(CENTRES)

    class Site(Client):
        t, means, counts = 0, random.normal(truth), np.ones(len(truth))

        def fit(self, ins):
            shared, top = unpacked(ins.parameters)
            base, narrowing = shared - self.means / AGENTS, np.sqrt(8 / (AGENTS * np.maximum(top - 2, 1)))
            for _ in range(EVERY):
                self.t += 1
                lagging = np.flatnonzero(self.counts * EVERY < top)
                index = base + self.means / AGENTS + narrowing * math.sqrt(math.log(self.t))
                arm = lagging[random.integers(len(lagging))] if len(lagging) else index.argmax()
                self.counts[arm] += 1
                self.means[arm] += (random.normal(truth[arm]) - self.means[arm]) / self.counts[arm]
            return FitRes(Status(Code.OK, ""), packed(self.means, self.counts), 0, {})

    start_client(server_address=address, client=Site(), insecure=True)


serve() if role == "server" else play(int(role))
