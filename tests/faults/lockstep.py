"""A lockstep schedule: whatever happens, every pull must be the one that an undisturbed run makes."""

from functools import cache

import numpy as np

from fedbandit_agent.errors import Superseded
from fedbandit_agent.pulling.puller import Puller
from fedbandit_agent.sources import SOURCES
from fedbandit_protocol.experiment.parsing import parse

from .fleet import NAMES, Fleet
from .world import World, require

_ARMS, _HORIZON = 3, 24
_KEYS = {
    "arms": _ARMS,
    "agents": list(NAMES),
    "horizon": _HORIZON,
    "policy": {"name": "feducb-ue"},
    "reward": {"sigma": 1.0},
    "sync": {"mode": "lockstep", "every": 2},
}
_SOURCE = parse(SOURCES["gaussian"], {"kind": "gaussian", "means": [1.0, 0.8, 0.6], "spread": 0.5})


class _Waits:
    """In place of an agent's stop event, which is never set: waiting on it lets others go on."""

    def __init__(self, world):
        self._world = world

    def is_set(self):
        return False

    def wait(self, seconds):
        self._world.pause()


class LockstepFleet(Fleet):
    def __init__(self, world, database, folder, plain, seed):
        super().__init__(world, database, folder, _KEYS | {"seed": seed}, plain)
        self.pulls = {name: {} for name in NAMES}
        """By agent and step: each arm and reward that was ever pulled there, in order."""
        self._finished = set()

    def boot(self, host, setup):
        puller = Puller(setup, host.process.new_lock)
        puller._stop = _Waits(self.world)
        restores = self.world.happened["restored database"]

        def watch(pulls):
            [t], arm, reward = pulls.rounds, pulls.arms.item(), pulls.rewards.item()
            self.pulls[host.name].setdefault(t or -1 - arm, []).append((arm, reward))

        def play():
            try:
                puller.join()
                puller.play(lambda learner: _SOURCE.open(learner.spec, learner.rows), watch=watch)
                if self.world.happened["restored database"] == restores:  # or else its last meeting may be undone
                    self._finished.add(host)
                host.displaced = True  # nothing restarts an agent that has finished
            except Superseded:
                self.displaced(host)
            host.process.end()

        host.process.spawn(play)

    def committed(self, agent, report):
        self.world.tell(f"stored: seq {report.seq} of {agent}, counts {report.counts}")
        rounds = min(2 * report.seq, _HORIZON)
        require(sum(report.counts) == report.decided == _ARMS + rounds, "a report does not count each pull once")

    def database_restored(self):
        self._finished.clear()

    def revive(self):
        waiting = {host.name for host in self.hosts} - {host.name for host in self._finished}
        for host in self.hosts:
            if host.name in waiting and not any(other.running for other in self.hosts if other.name == host.name):
                self.start(host)

    def finish(self):
        """Play to the end, and give each agent's last report as arrays."""
        self.world.run(self.network, self.revive, lambda: {host.name for host in self._finished} == set(NAMES))
        return {name: [(r := self.cluster.stored[name]).seq, r.counts, r.means] for name in NAMES}

    def play(self, undisturbed):
        self.choose_faults()
        self.storm(400)
        reports = self.finish()
        require(all(report[0] == _HORIZON // 2 for report in reports.values()), "an agent did not reach the horizon")
        if not self.world.happened["restored database"]:
            pulls, expected = undisturbed
            for name in NAMES:
                require(reports[name] == expected[name], f"{name} ends with {reports[name]}, not {expected[name]}")
                differ = [t for t, made in self.pulls[name].items() if set(made) != set(pulls[name][t])]
                require(not differ, f"{name} pulled otherwise in the rounds {differ}")
            return
        # The meetings since the backup are held again with later tallies, so the choices may differ.
        for name in set(NAMES) - self.forked:
            arms, rewards = np.array([made[-1] for made in self.pulls[name].values()]).T
            _, counts, means = reports[name]
            require(counts == np.bincount(arms.astype(int)).tolist(), f"the counts of {name} are not its pulls")
            require(np.allclose(np.multiply(counts, means), np.bincount(arms.astype(int), rewards)), "wrong means")


@cache
def undisturbed(database, folder, seed):
    """The pulls and the last reports of a run without faults."""
    fleet = LockstepFleet(World(0), database, folder / f"undisturbed-{seed}", False, seed)
    try:
        return fleet.pulls, fleet.finish()
    finally:
        fleet.close()
