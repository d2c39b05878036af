"""Real agents that serve identical arms while the world moves."""

import random
from contextlib import ExitStack

from fedbandit import Agent

WORLDS = {
    "rising": lambda part: 0.05 + 0.05 * part,
    "step": lambda part: 0.05 if part < 0.3 else 0.15,
    "narrowed": lambda part: 0.05,
    "late arm": lambda part: 0.05 if part < 0.5 else 0.08,
}
"""The rate, by the part of the run that has passed."""
_LOOKS = 20


def names_a_winner(server, name, world, seed, decisions, lead=0.0):
    """Whether the status ever does. The first arm is better by `lead`."""
    path, luck = f"/v1/experiments/{name}", random.Random(seed)
    keys = {"arms": ["a", "b"], "seed": seed, "reward": {"kind": "binary"}, "policy": {"floor": 0.05}}
    server.http.put(path, json=keys).raise_for_status()
    with ExitStack() as running:
        agents = [running.enter_context(Agent(server.url, name, site)) for site in "xyz"]
        for look in range(_LOOKS):
            if world == "late arm" and look == _LOOKS // 2:
                server.http.post(f"{path}/revisions", json={"add_arms": ["c"]}).raise_for_status()
            for agent in agents:
                for _ in range(decisions // _LOOKS // len(agents)):
                    special = world == "narrowed" and luck.random() < 0.3
                    decision = agent.decide(arms=["a"] if special else None)
                    rate = 0.2 if special else WORLDS[world](look / _LOOKS) + lead * (decision.arm == "a")
                    agent.reward(decision.id, luck.random() < rate)
                assert agent.sync()
            if server.http.get(path).json()["winner"]:
                return True
    return False
