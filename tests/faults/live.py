"""A live schedule: applications hand rewards to sidecars, whose syncs and saves are under attack.

An arm's k-th reward is worth 4 to the power k. So the digits of an arm's sum, in base 4, tell how often each single
reward has been counted, in every report that the server ever stores. The clock moves, so some rewards come too late
and some never; with `default = 0`, those count as zeros when their windows close. Others come through a feed, whose
link drops now and then; sent in time, they must count however late they arrive.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from fedbandit_agent.errors import StateError, Superseded, Unreachable
from fedbandit_agent.feeds import FEEDS
from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.rewards import Reward
from fedbandit_agent.site.clock import SiteClock
from fedbandit_agent.site.site import Site
from fedbandit_agent.site.syncer import Syncer

from .fleet import NAMES, Fleet
from .world import require

TROUBLES = {"dropped feed link": 0.005, "clock jump": 0.005, "full disk": 0.005}
_PER_ARM = 16
_FEED = FEEDS["kafka"](kind="kafka", url="broker", topic="rewards")
_KEYS = {"arms": ["a", "b", "c"], "policy": {"name": "co-ucb"}, "sync": {"mode": "live"}}


def rewards_in(report, default):
    """The rewards that a report counts, as (arm, k). It must count each once, and have their mean and variance."""
    found = set()
    for arm, (count, mean, variance) in enumerate(zip(report.counts, report.means, report.variances, strict=True)):
        total = round(count * mean) if count else 0
        digits = [total >> 2 * k & 3 for k in range(_PER_ARM + 1)]
        zeros = int(count) - sum(digits)
        fits = max(digits) <= 1 and (zeros == 0 if default is None else zeros >= 0)
        require(fits, f"arm {arm} has the count {count} and the digits {digits}")
        values = [4**k for k, digit in enumerate(digits) if digit] + [0] * zeros
        if values:
            expected = sum((value - total / count) ** 2 for value in values) / count
            require(abs(variance - expected) <= 1e-9 * max(values) ** 2, f"arm {arm} has a wrong variance")
        found |= {(arm, k) for k, digit in enumerate(digits) if digit}
    return found


class LiveFleet(Fleet):
    """A reward is *owed* from when its sidecar says so. It is let off only if no report holds it while

    - the state that holds it is destroyed, or
    - another state's report displaces that state's, or has closed the reward's decision.
    """

    options = SiteOptions(max_open=1000, serves_application=True)

    def __init__(self, world, database, folder, plain):
        self._window, self._default = world.random.choice((30, 100, 400)), world.random.choice((None, 0.0))
        world.note("no default" if self._default is None else "default", f"window {self._window}")
        reward = {"window": self._window, "default": self._default}
        super().__init__(world, database, folder, _KEYS | {"reward": reward}, plain)
        self._accepted = {name: set() for name in NAMES}
        self._unsure = {name: set() for name in NAMES}
        """Rewards that a crash kept from being answered, and whose second try came too late: they may count or not."""
        self._arms = list(_KEYS["arms"])
        self._given = defaultdict(int)
        """By name and arm: how many rewards there have been."""
        self._owed = {name: {} for name in NAMES}
        """Each reward, with the host that took it."""
        self._held = {name: set() for name in NAMES}
        self._ever_held = {name: set() for name in NAMES}
        self._writers, self._last_writer, self._ousted = {}, {}, set()
        self._busy, self._unanswered = set(), {}
        """The hosts whose application is at work; and by host, the reward that it has to send again."""
        self._unreported, self._started_at, self._synced_at, self._swept_at = set(), {}, {}, {}
        self._database_was_restored = False
        self._has_feed, self._topics = world.random.random() < 0.5, defaultdict(list)
        """By host, each message with its reward and the time of its decision."""
        self._link_up_at, self._skews = defaultdict(float), defaultdict(float)
        self._timeless = set()
        """The hosts that have started with a wrong clock, which closes windows early or late."""

    def boot(self, host, setup):
        # It crashed about to report, so it cannot know whether the other state's report holds its rewards.
        if host.site and host.site.has_sent and self._writers.get(self._last_writer.get(host.name), host) is not host:
            self.destroying(host)
        clock = SiteClock(lambda: self.world.now + self._skews[host], lambda: self.world.now)
        feeds = [_FEED] * self._has_feed
        site = host.site = Site(replace(setup, feeds=feeds), clock, host.process.new_lock)
        if clock.now() != self.world.now:
            self._timeless.add(host)
        taken = {}  # each reward that this process has accepted, with the time of its decision
        self._writers[site.session.writer], self._started_at[host] = host, self.world.now
        host.process.spawn(lambda: self._sync(host, site, taken))
        host.process.spawn(lambda: self._apply(host, site, taken))
        host.process.spawn(lambda: self._close_windows(host, site))
        if self._has_feed:
            host.process.spawn(lambda: self._follow_feed(host, site, taken))

    def _saved(self, site):
        try:
            site.save()
        except StateError:
            return False
        return True

    def _follow_feed(self, host, site, taken):
        world, [name], topic = self.world, site.feeds.names, self._topics[host]
        while True:
            due = world.now + world.random.randrange(1, 25)
            world.pause(lambda due=due: site.joined and world.now >= max(due, self._link_up_at[host]))
            as_of, position = site.clock.now(), site.feeds.positions.get(name) or 0
            if position < len(topic):
                messages = [message for message in topic[position:] if message]
                try:
                    statuses = site.reward_from_feed(name, [event for event, _, _ in messages], len(topic))
                except StateError:
                    continue
                for (_, reward, made), status in zip(messages, statuses, strict=True):
                    world.note("feed reward", f"{host.process.label} {reward}: {status}")
                    excused = host in self._timeless or host.name in self.forked
                    require(status == "accepted" or excused, f"a reward that was published in time is {status}")
                    if status == "accepted":
                        self._take(host, reward, made)
                        taken[reward] = made
                    else:
                        self._unsure[host.name] |= {reward} & self._accepted[host.name]
                while not self._saved(site):
                    world.pause()
            site.feeds.heard_until[name] = as_of

    def _close_windows(self, host, site):
        while True:
            due = self.world.now + self.world.random.randrange(5, 40)
            self.world.pause(lambda due=due: site.joined and self.world.now >= due)
            began_at = self._heard_until(site)
            site.close_windows()
            if site.save_error:
                self._saved(site)
            self._swept_at[host] = began_at

    def _heard_until(self, site):
        """By the world's clock."""
        return self.world.now + site.feeds.all_heard_until(site.clock.now()) - site.clock.now()

    def _sync(self, host, site, taken):
        syncer = Syncer(site)
        while True:
            closed_until = -np.inf if host in self._timeless else self._heard_until(site) - self._window
            if self._default is not None and site.joined:
                site.close_windows()
            before = {reward for reward, made in taken.items() if self._default is None or made < closed_until}
            began = self.world.now
            try:
                syncer.sync()
            except (Unreachable, StateError):
                pass
            except Superseded:
                self.displaced(host)
                host.process.end()
                return
            else:
                # Its open decisions may have been closed for it by a report of another state.
                # After a restore, that state's report may also have replaced its own within one commit.
                if self._torn(host.name) or (host.name in self.forked and self._default is not None):
                    before = set()
                require(before <= self._ever_held[host.name], f"{host.process.label} synced without all its rewards")
                self._synced_at[host] = began
                if host.link.has_reported:
                    self._unreported.discard(host)
            due = self.world.now + self.world.random.choice((1, 5, 20, 60))
            self.world.pause(lambda due=due: self.world.now >= due)

    def _apply(self, host, site, taken):
        """The application. As over HTTP, an answer comes after the save, and an unanswered reward is sent again."""
        world = self.world
        while True:
            self._busy.discard(host)
            world.pause(lambda: site.joined and (world.rates or host in self._unanswered))
            self._busy.add(host)
            if host not in self._unanswered:
                arms = site.experiment.spec.arms
                arm = world.random.randrange(len(arms))
                if (k := self._given[host.name, arm]) == _PER_ARM:
                    continue
                self._given[host.name, arm] += 1
                if site.save_error:
                    continue
                decision, made = site.decide(None, [arms[arm]]), world.now
                self._unreported |= set() if host.link.has_reported else {host}
                if not self._saved(site):
                    site.withdraw([decision])
                    continue
                if not world.rates or world.random.random() < 0.15:  # it never gets a reward
                    continue
                if self._has_feed and world.now <= made + self._window and world.random.random() < 0.5:
                    self._topics[host].append((Reward(decision.id, None, 4.0**k), (arm, k), made))
                    continue
                self._unanswered[host] = decision.id, (arm, k), made
                for _ in range(world.random.choice((0, 0, 0, 8))):
                    world.pause()
            decision_id, reward, made = self._unanswered[host]
            try:
                status, late = site.reward(Reward(decision_id, None, 4.0 ** reward[1])), world.now > made + self._window
            except StateError:  # it may count or not
                self._accepted[host.name].add(reward)
                self._unsure[host.name].add(reward)
                self._unreported |= set() if host.link.has_reported else {host}
                continue
            if host in self._timeless or host.name in self.forked:
                late = status == "expired"
            world.tell(f"{host.process.label} takes {reward}: {status}")
            require(
                status in ("expired" if late else "accepted", "duplicate"), f"a saved decision's reward is {status}"
            )
            if status == "accepted":
                self._take(host, reward, made)
                taken[reward] = made
            elif status == "expired":
                world.happened["late reward"] += 1
                self._unsure[host.name] |= {reward} & self._accepted[host.name]
            if not self._saved(site):
                continue
            del self._unanswered[host]
            for _ in range(world.random.randrange(8)):
                world.pause()

    def _take(self, host, reward, made):
        self.world.happened["reward"] += 1
        self._accepted[host.name].add(reward)
        if not host.link.has_reported:
            self._unreported.add(host)
        last = self._writers.get(self._last_writer.get(host.name), host)
        may_have_closed_elsewhere = self._default is not None and made <= self._started_at[host]
        if last is host or not (host.link.has_reported or may_have_closed_elsewhere):
            self._owed[host.name][reward] = host

    def may_copy(self, host):
        """A copy cannot know whether the original went on to report what it decided or took before its first sync."""
        return super().may_copy(host) and host not in self._unreported

    def _copy(self, host):
        """A copy reads the same topic. Without a default it would count again what the original has read since, which
        is a stated limit, so there it finds those messages gone."""
        copy, topic = super()._copy(host), self._topics[host]
        self._topics[copy] = [None] * len(topic) if self._default is None else topic
        return copy

    def committed(self, agent, report):
        host = self._writers[report.writer]
        self.world.tell(f"stored: seq {report.seq} of {host.label}, counts {report.counts}")
        rewards, last = rewards_in(report, self._default), self._last_writer.get(agent, report.writer)
        require(rewards <= self._accepted[agent], "a reward was counted that no sidecar accepted")
        if not self._torn(agent):
            require(rewards >= self._held[agent], f"stored rewards were dropped: {self._held[agent] - rewards}")
            require(report.writer not in self._ousted, "two processes overwrite each other in turn")
        if last != report.writer and not self._database_was_restored:
            self._ousted.add(last)
        self._held[agent], self._last_writer[agent] = rewards, report.writer
        self._ever_held[agent] |= rewards
        self._owed[agent] = {reward: host for reward, taker in self._owed[agent].items() if taker is host}
        if not self._torn(agent):
            self._owed[agent] |= dict.fromkeys(rewards, host)

    def _torn(self, name):
        """Whether both the server and the agent have lost their past, so that neither can mend the other."""
        return self._database_was_restored and name in self.forked

    def destroying(self, host):
        self._owed[host.name] = {r: taker for r, taker in self._owed[host.name].items() if taker is not host}

    def database_restored(self):
        self._database_was_restored, self._ousted = True, set()
        self._held = {name: set() for name in NAMES}
        self._held |= {agent: rewards_in(report, self._default) for agent, report in self.cluster.stored.items()}
        self._last_writer = {agent: report.writer for agent, report in self.cluster.stored.items()}
        replica = self.cluster.replicas[0]
        if lost := self._arms[len(replica.status()["spec"]["arms"]) :]:
            replica.revise(add_arms=lost)  # the same arms again, though not in the same revisions

    def meddle(self):
        super().meddle()
        world, host = self.world, self.world.random.choice(self.hosts)
        if self._has_feed and world.strikes("dropped feed link", host.label):
            self._link_up_at[host] = world.now + world.random.uniform(0.5, 3) * self._window
        if world.strikes("clock jump", host.label):
            self._skews[host] = 0.0 if self._skews[host] else world.random.choice((86_400.0, -86_400.0))
        if world.strikes("full disk", host.label):
            world.disk_full_until[host.folder] = world.now + world.random.randrange(5, 80)
        if len(self._arms) < 5 and self.world.random.random() < 0.002:
            self._arms.append(f"new{len(self._arms)}")
            self.world.note("added arm")
            self.world.random.choice(self.cluster.replicas).revise(add_arms=self._arms[-1:])

    def play(self):
        self.choose_faults()
        self.world.rates |= {k: v for k, v in TROUBLES.items() if self.world.random.random() < 0.5}
        self.storm(600)
        self.world.run(self.network, self.revive, lambda: (self._busy | {*self._unanswered}).isdisjoint(self._active()))
        self.world.run(self.network, self.revive, self._feeds_are_read)
        for _ in range(2):  # Decisions that a wrong clock has dated ahead get their windows at the first sweep.
            self.world.now += 3 * self._window + 1
            self.world.run(self.network, self.revive, partial(self._all_swept, self.world.now))
        for _ in range(2):  # one sync each to report, and one to hear of the others
            since = self.world.now + 1
            self.world.run(self.network, self.revive, lambda since=since: self._all_synced(since))
        for name in NAMES:
            if not self._torn(name):
                lost = self._owed[name].keys() - self._held[name] - self._unsure[name]
                require(not lost, f"{name} lost {sorted(lost)}")
            if name not in self.forked:
                report, wrong = self.cluster.stored[name], self._held[name] ^ self._accepted[name]
                require(wrong <= self._unsure[name], f"the totals of {name} are not exact")
                require(self._default is None or sum(report.counts) == report.decided, "a decision did not close once")
        self._check_views()

    def _feeds_are_read(self):
        positions = {h: h.running and h.site.feeds.positions.get(_FEED.address()) for h in self._active()}
        return all((position or 0) == len(self._topics[host]) for host, position in positions.items())

    def _active(self):
        return [host for host in self.hosts if not host.displaced]

    def _all_swept(self, since):
        return all(self._swept_at.get(host, -1) >= since for host in self._active())

    def _all_synced(self, since):
        hosts = self._active()
        return sorted(h.name for h in hosts) == list(NAMES) and all(self._synced_at.get(h, -1) >= since for h in hosts)

    def _check_views(self):
        counts, sums = np.zeros((2, len(self._arms)))
        for arm, k in (reward for name in NAMES for reward in self._held[name]):
            sums[arm] += 4**k
        for report in self.cluster.stored.values():  # `rewards_in` has checked them
            counts[: len(report.counts)] += report.counts
        views = [host.site.experiment.learner.situation.view for host in self._active()]
        for view in views + [replica.status()["view"] for replica in self.cluster.replicas]:
            means = np.nan_to_num(np.array(view["pooled_means"], dtype=float))
            require(np.ravel(view["counts"]).tolist() == counts.tolist(), f"a view counts {view['counts']}: {counts}")
            require(np.allclose(means * counts, sums, rtol=1e-12, atol=1e-3), "a view has wrong means")
