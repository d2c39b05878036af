"""Experiments in a chosen state, for looking at in a browser."""

import itertools
import time
from collections import Counter
from contextlib import contextmanager
from urllib.parse import quote

from fedbandit import Agent

from .services import Clock, serving

ROUNDING = 0.0005 + 1e-9
"""The most that a figure shown to a tenth of a per cent is off, with room for floating point at an exact half."""
_numbers = itertools.count()


@contextmanager
def staged_server(db="sqlite://", **settings):
    """A client of a server whose `clock` stands still, an hour ago, until a test moves it."""
    clock = Clock()
    clock.now = float(int(time.time()) - 3600)
    with serving(db, clock, sync_rate=0, **settings) as http:
        http.clock = clock
        yield http


class Experiment:
    """`Experiment(http, arms=["a", "b"])` creates one from a file's keys."""

    def __init__(self, http, name=None, **keys):
        self.http, self.name, self._seqs = http, name or f"staged-{next(_numbers)}", Counter()
        self.server = str(http.base_url).rstrip("/")
        self.path, self.page = f"/v1/experiments/{quote(self.name)}", f"{self.server}/#/{quote(self.name)}"
        http.put(self.path, json=keys).raise_for_status()

    def report(self, agent, counts, means, noise=None, after=1.0, **keys):
        """A plain report, `after` seconds later. `noise` is each reward's standard deviation, as a part of its mean."""
        self.http.clock.now += after
        self._seqs[agent] += 1
        means = [mean if count else None for count, mean in zip(counts, means, strict=True)]
        variances = noise and [mean and (noise * mean) ** 2 for mean in means]
        report = {"seq": self._seqs[agent], "counts": counts, "means": means, "variances": variances, **keys}
        self.http.post(f"{self.path}/agents/{quote(agent)}/sync", json=report).raise_for_status()

    def play(self, agent, decisions, rates, **options):
        with Agent(self.server, self.name, agent, **options) as site:
            play(site, decisions, rates)

    def revise(self, **change):
        self.http.clock.now += 0.5
        self.http.post(f"{self.path}/revisions", json=change).raise_for_status()

    def status(self, **query):
        return self.http.get(self.path, params=query).raise_for_status().json()


def play(site, decisions, rates):
    """Each arm is rewarded at just its rate."""
    pulls = Counter()
    for _ in range(decisions):
        decision = site.decide()
        pulls[decision.arm] += 1
        rate, count = rates[decision.arm], pulls[decision.arm]
        site.reward(decision.id, int(count * rate) - int((count - 1) * rate))


def number(text):
    """From a cell such as 1,200, 1.25% or +0.4 pt."""
    hundredths = text.endswith(("%", "\xa0pt"))
    return float(text.replace(",", "").removesuffix("%").removesuffix("\xa0pt")) / (100 if hundredths else 1)
