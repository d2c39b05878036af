"""An audit of `[privacy]`: real sites run on two reward sequences that differ in one reward, and all that they send
is used to tell the two apart. How well that works gives a lower bound on ε."""

import json
import math
import random
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from httpx import Response

from fedbandit_agent.deciding.ledger import Ledger
from fedbandit_agent.forgetting import forgetting
from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.privacy import noise
from fedbandit_agent.privacy.batches import Batches
from fedbandit_agent.rewards import Reward
from fedbandit_agent.site.clock import SiteClock
from fedbandit_agent.site.setup import Setup
from fedbandit_agent.site.site import Site
from fedbandit_agent.site.syncer import Syncer
from fedbandit_agent.storage.state import State
from fedbandit_protocol.errors import Problem
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import briefing_document
from fedbandit_protocol.messages.view import View

EPSILON = 1.0
_SPEC = {"name": "e", "arms": ["a", "b"], "reward": {"kind": "binary"}, "privacy": {"epsilon": EPSILON}}
_FIRST_BATCH, _RESTARTS, _FIRST_EPOCH, _SECOND_EPOCH = 16, 2, 32, 42
_WINDOW = 600


class _Listener:
    """In the connection's place: a server that keeps every report, and tells the site nothing."""

    address, token, others, bytes_up, bytes_down = "the audit", None, (), 0, 0

    def __init__(self, spec):
        self._briefing, self.reports = briefing_document("id", spec, "site"), []

    def request(self, method, path, body, media_type, seconds):
        if method == "POST":
            self.reports.append(report := json.loads(body))
            return Response(200, json=View.empty(len(report["counts"]), report["fields"]).document())
        if "/spec" in path:
            return Response(200, json=self._briefing)
        return Response(404, json=Problem("no-report", "").document())

    def close(self):
        pass


def _halved_noise():
    exact = noise.discrete_laplace
    return patch.object(noise, "discrete_laplace", lambda rate, below: exact(2 * rate, below))


def _unsaved_releases():
    """A sync leaves the disk as it was, so a restart draws its release again."""
    sync = Syncer.sync

    def forgetful(syncer):
        with patch.object(syncer._site, "save", lambda: None):
            sync(syncer)

    return patch.object(Syncer, "sync", forgetful)


@contextmanager
def _raw_policy():
    with (
        patch.object(Batches, "inform", lambda batches, situation: None),
        patch.object(forgetting, "_visible_tally", lambda step: step.statistics["tally"]),
    ):
        yield


def _rewards_count_at_once():
    return patch.object(Spec, "default_reward", property(lambda spec: spec.reward.default))


def _every_decision_counts():
    return patch.object(Ledger, "_counts", lambda ledger, record: not record.withdrawn)


FAULTS = {
    "the noise is halved": _halved_noise,
    "a release is drawn again after a restart": _unsaved_releases,
    "the policy sees raw rewards": _raw_policy,
    "a reward counts when it comes": _rewards_count_at_once,
    "each of a visitor's decisions counts": _every_decision_counts,
}


QUICKEST = list(
    zip(FAULTS, ("restarts", "restarts", "free choices", "timing", "overrides"), (800, 800, 100, 100, 400), strict=True)
)
"""For each fault: the form that shows it, and in how many runs it is all but sure to be found."""


def _site(listener, state, clock):
    setup = Setup("e", "site", listener, state, SiteOptions(serves_application=True), plain=True)
    return Site(setup, SiteClock(lambda: clock.now, lambda: clock.now))


def _sum_of_a(report):
    return round(report["counts"][0] * (report["means"][0] or 0))


def _timing(secret, seed, folder):
    """Clicks are sent at once, and zeros later. It gives a's sum in the last report, and its count in the one that is
    made between the two."""
    listener, clock = _Listener(parse(Spec, _SPEC | {"seed": seed})), SimpleNamespace(now=0.0)
    (syncer := Syncer(site := _site(listener, None, clock))).join()
    first, *others = (site.decide(None, ["a"]) for _ in range(_FIRST_BATCH))
    for decision in others:
        site.reward(Reward(decision.id, None, 0.0))
    for now, sent in ((1, secret), (_WINDOW / 2, not secret), (_WINDOW + 1, False)):
        clock.now = now
        if sent:
            site.reward(Reward(first.id, None, secret))
        site.close_windows()
        syncer.sync()
    site.close()
    return _sum_of_a(listener.reports[-1]), listener.reports[0]["counts"][0]


def _overridden(secret, seed, folder):
    """A sticky visitor is given each of four arms in turn, and does the same with each. It gives the least of the
    arms' released sums."""
    spec = parse(Spec, _SPEC | {"seed": seed, "arms": list("abcd"), "sticky": 1e6})
    listener, clock = _Listener(spec), SimpleNamespace(now=0.0)
    (syncer := Syncer(site := _site(listener, None, clock))).join()
    for arm in spec.arms:
        site.reward(Reward(site.decide("visitor", [arm]).id, None, secret))
        for _ in range(_FIRST_BATCH):
            site.decide(None, [arm])
    clock.now = _WINDOW + 1
    site.close_windows()
    syncer.sync()
    site.close()
    report = listener.reports[-1]
    return min(round(count * (mean or 0)) for count, mean in zip(report["counts"], report["means"], strict=True)), 0


def _transcript(secret, seed, folder, restarts):
    """The first reward of the arm a is the secret. All others are 0, and the policy is greedy, so it shows what it
    knows. It gives the sum of a's first releases, and a's part of the decisions in which the policy had a choice."""
    listener = _Listener(parse(Spec, _SPEC | {"seed": seed, "policy": {"scale": 0.01}}))

    clock = SimpleNamespace(now=0.0)

    def close_windows():
        clock.now += _WINDOW + 1
        site.close_windows()

    def start():
        state = State(folder, "e") if restarts else None
        return _site(listener, state, clock)

    def serve(arms, value=0.0):
        site.reward(Reward(site.decide(None, arms).id, None, value))

    site = start()
    (syncer := Syncer(site)).join()
    if restarts:
        serve(["a"], secret), serve(["b"])
        for _ in range(_FIRST_BATCH - 1):
            serve(["a"])
    else:
        first = [site.decide(None, None) for _ in range(_FIRST_EPOCH)]
        for decision in first:
            is_secret = decision is next(each for each in first if each.arm == "a")
            site.reward(Reward(decision.id, None, secret * is_secret))
        close_windows()
        syncer.sync()
        for _ in range(_SECOND_EPOCH):
            serve(None)
    close_windows()
    site.save()
    syncer.sync()
    for _ in range(restarts):
        site.close()
        site = start()
        Syncer(site).sync()
    site.close()
    shutil.rmtree(folder, ignore_errors=True)
    sums = [*map(_sum_of_a, listener.reports)]
    served = np.add(
        listener.reports[-1]["counts"], listener.reports[-1].get("statistics", {}).get("delivery", {}).get("open", 0)
    )
    return min(sums) if restarts else sums[0], served[0] - served[1]


FORMS = {
    "restarts": partial(_transcript, restarts=_RESTARTS),
    "free choices": partial(_transcript, restarts=0),
    "timing": _timing,
    "overrides": _overridden,
}


def _bounds(hits, runs, risk):
    """Of a rate, by the Chernoff bound: all q with runs·KL(rate‖q) ≤ ln(1/risk)."""
    q, rate = np.linspace(1e-6, 1 - 1e-6, 20_001), min(max(hits / runs, 1e-9), 1 - 1e-9)
    inside = q[runs * (rate * np.log(rate / q) + (1 - rate) * np.log((1 - rate) / (1 - q))) <= math.log(1 / risk)]
    return inside[0], inside[-1]


def epsilon_at_least(runs, fault=None, form="restarts", risk=1e-3):
    """The largest ln P(event | one sequence)/P(event | the other) that is sure, over thresholds on what was sent.

    A seeded generator stands in for the operating system's. For one seed in 1/risk, a sound site would fail.
    """
    with tempfile.TemporaryDirectory() as name, ExitStack() as planted:
        folder = Path(name) / "state"
        planted.enter_context(patch.object(noise, "randbelow", random.Random(0).randrange))
        if fault:
            planted.enter_context(FAULTS[fault]())
        # What is written need not outlast the machine.
        planted.enter_context(patch("fedbandit_agent.storage.state.State._open", _quick(State._open)))
        seen = [np.array([FORMS[form](secret, seed, folder) for seed in range(runs)]) for secret in (0.0, 1.0)]
    events = [(0, 0), (0, 1), (0, 2), (1, 1), (1, 25)]
    found = [0.0]
    for column, least in events:
        hits = [int((each[:, column] >= least).sum()) for each in seen]
        for one, other in (hits, hits[::-1], [runs - h for h in hits], [runs - h for h in hits[::-1]]):
            share = risk / 8 / len(events)
            found.append(math.log(_bounds(one, runs, share)[0] / _bounds(other, runs, share)[1]))
    return max(found)


def _quick(open_state):
    def opened(state):
        open_state(state)
        state._db.execute("PRAGMA synchronous = OFF")

    return opened
