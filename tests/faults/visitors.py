"""A schedule with visitors who come back: sticky keys, rewards and a metric by key, pauses, folding and privacy.

The application keeps what it was told. Each value that a sidecar has acknowledged must in the end count once, on the
arm that its key had last been shown. Values are drawn from a billion, so the sums tell of any that is lost, doubled or
misplaced. Private ones are 1, and ε is so large that no noise is drawn.
"""

from collections import Counter

import numpy as np

from fedbandit_agent.errors import Unreachable
from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.rewards import Reward
from fedbandit_agent.site.clock import SiteClock
from fedbandit_agent.site.site import Site
from fedbandit_agent.site.syncer import Syncer
from fedbandit_protocol.errors import Problem

from .fleet import ACCIDENTS, NAMES, Fleet
from .world import require

CHANGES = {"pause or resume": 0.02, "fold or admit": 0.004}
ARMS = ["a", "b", "c"]


class VisitorFleet(Fleet):
    def __init__(self, world, database, folder, plain):
        luck = world.random
        self._window, self._private = luck.choice((80, 200)), luck.random() < 0.3
        keys = {"arms": ARMS, "sticky": luck.choice((None, 150, 1e6)), "reward": {"window": self._window}}
        if self._private:
            keys |= {"privacy": {"epsilon": 100}, "reward": keys["reward"] | {"kind": "binary"}}
        else:
            keys["reward"]["default"], keys["metrics"] = (
                luck.choice((None, 0)),
                {"m": {"default": luck.choice((None, 0))}},
            )
        for feature in ("sticky", "privacy", "metrics"):
            world.happened[feature] += bool(keys.get(feature))
        world.tell(str(keys))
        self.options = SiteOptions(max_open=luck.choice((3, 1000)), serves_application=True)
        super().__init__(world, database, folder, keys, plain)
        self._shown, self._taken, self._unanswered = {}, {}, {}
        """By host and key, the last decision; by decision and metric, its arm and value; by host, a request."""
        self._busy, self._synced_at, self._folded, self._paused = set(), {}, False, set()
        self._draining = False

    def boot(self, host, setup):
        if host.site:
            self._close_files(host.site)
        site = host.site = Site(setup, SiteClock(lambda: self.world.now, lambda: self.world.now), host.process.new_lock)
        host.process.spawn(lambda: self._sync(host, site))
        host.process.spawn(lambda: self._apply(host, site))

    @staticmethod
    def _close_files(site):
        for file in filter(None, (site._sticky_keys, site._overflow)):
            file.close()

    def _sync(self, host, site):
        syncer, world = Syncer(site), self.world
        while True:
            began = world.now
            if site.joined:
                site.close_all_windows() if self._draining else site.close_windows()
            try:
                joined = site.joined
                syncer.sync()
                self._synced_at[host] = began if joined else -1
            except Unreachable:
                pass
            except Problem as problem:
                require(problem.kind == "unknown-agent" and host.name == "y", f"a sync was refused: {problem}")
            due = world.now + world.random.choice((1, 5, 20, 40))
            world.pause(lambda due=due: world.now >= due)

    def _apply(self, host, site):
        """As over HTTP, an answer comes after the save, and a request that has none is made again."""
        world = self.world
        while True:
            self._busy.discard(host)
            world.pause(lambda: site.joined and (world.rates or host in self._unanswered))
            self._busy.add(host)
            is_retry = host in self._unanswered
            request = self._unanswered.setdefault(host, self._next_request(host))
            if isinstance(request, Reward):
                self._reward(host, site, request, is_retry)
            else:
                decision = site.decide(*request)
                site.save()
                world.tell(f"{host.process.label} shows {request} {decision.arm}, {decision.id.partition('-')[2]}")
                self._shown[host, request[0]] = decision
            del self._unanswered[host]

    def _next_request(self, host):
        luck, key = self.world.random, f"visitor {self.world.random.randrange(4)}"
        if (host, key) not in self._shown or luck.random() < 0.5:
            return key, None if luck.random() < 0.7 else luck.sample(ARMS, 2)
        if self._private:  # Equal values must not be taken for a retry.
            return Reward(None, key, 1.0, self.world.now)
        return Reward(None, key, float(luck.randrange(1, 10**9)), metric=luck.choice((None, "m")))

    def _reward(self, host, site, reward, is_retry):
        shown, status = self._shown[host, reward.key], site.reward(reward)
        site.save()
        self.world.note(f"{status} by key", f"{host.process.label} {reward}")
        had_one = (shown.id, reward.metric) in self._taken
        require(status != "accepted" or not had_one, "a decision took a second reward")
        require(status != "duplicate" or had_one or is_retry, "a first reward was taken for a duplicate")
        if status in ("accepted", "duplicate") and not had_one:
            self._taken[shown.id, reward.metric] = shown.arm, reward.value

    def meddle(self):
        super().meddle()
        world, replica = self.world, self.world.random.choice(self.cluster.replicas)
        if world.strikes("pause or resume"):  # One at a time, so that any two arms on offer hold one in play.
            arm = next(iter(self._paused), None) or world.random.choice(ARMS)
            replica.revise(**{"resume_arms" if self._paused else "pause_arms": [arm]})
            self._paused ^= {arm}
        if "y" in self.cluster.stored and world.strikes("fold or admit"):
            self._fold_or_admit()

    def _fold_or_admit(self):
        self.world.random.choice(self.cluster.replicas).revise(
            **{"admit_agents" if self._folded else "fold_agents": ["y"]}
        )
        self._folded = not self._folded

    def play(self):
        world = self.world
        world.rates = {
            k: v * world.random.uniform(0.2, 2) for k, v in (ACCIDENTS | CHANGES).items() if world.random.random() < 0.7
        }
        world.rates["crash"] = ACCIDENTS["crash"]
        self.storm(400)
        if self._folded:
            self._fold_or_admit()
        world.run(self.network, self.revive, lambda: not (self._busy or self._unanswered))
        self._draining, since = True, world.now + 1
        world.run(self.network, self.revive, lambda: all(self._synced_at.get(h, -1) >= since for h in self.hosts))
        if world.random.random() < 0.5:
            self._fold_or_admit()
        self._check_totals()

    def _check_totals(self):
        owed = Counter()
        for (_, metric), (arm, value) in self._taken.items():
            owed[metric, arm] += value
        for view in (replica.status()["view"] for replica in self.cluster.replicas):
            sums = np.multiply(view["counts"], np.nan_to_num(np.array(view["pooled_means"], float))).round().tolist()
            require(sums == [owed[None, arm] for arm in ARMS], f"the rewards add up to {sums}, not to {dict(owed)}")
        if not self._private:
            metrics = [self.cluster.stored[name].statistics["metrics"] for name in NAMES]
            sums = sum(np.multiply(each["counts"], each["means"]) for each in metrics).round().tolist()
            require(sums == [owed["m", arm] for arm in ARMS], f"the metric adds up to {sums}, not to {dict(owed)}")

    def close(self):
        super().close()
        for host in self.hosts:
            if host.site:
                self._close_files(host.site)
