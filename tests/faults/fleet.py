"""What the live and the lockstep schedules share: hosts that run agents, and the harm that comes to them."""

import shutil
from itertools import count

from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.site.setup import Setup

from .cluster import Cluster
from .network import Link, Network
from .world import Process, require

NAMES = ("x", "y")
ACCIDENTS = {
    "lost request": 0.1,
    "lost reply": 0.1,
    "delayed request": 0.1,
    "repeated request": 0.1,
    "failed commit": 0.05,
    "server crash": 0.05,
    "crash before a save": 0.02,
    "crash after a save": 0.02,
    "crash": 0.004,
}
"""Faults under which nothing at all may be lost, each with its usual chance."""
UPHEAVALS = {"restored database": 0.006, "restored state": 0.005, "lost state": 0.003, "twin": 0.004}
"""Faults that destroy or fork what was saved."""


class Host:
    """A state folder, and the one process at a time that runs on it."""

    def __init__(self, label, name, folder):
        self.label, self.name, self.folder = label, name, folder
        self.process = self.site = self.link = None
        self.displaced = False

    @property
    def running(self):
        return self.process is not None and self.process.alive


class Fleet:
    """A subclass has `boot` start a host's threads, and judges the outcome."""

    options = SiteOptions()

    def __init__(self, world, database, folder, keys, plain):
        self.world, self._folder, self._plain = world, folder, plain
        self.cluster = Cluster(world, database, keys, self.committed)
        self.network = Network(world, self.cluster)
        self._numbers, self._processes = count(), []
        self.hosts = [self._new_host(name) for name in NAMES]
        self.forked = set()
        """The names that have had more than one state."""
        self._database_backup, self._state_backups = database.backup(), {}
        self._token = None

    def choose_faults(self):
        """Each schedule has its own mix, as one fault at a high rate would hide another."""
        random = self.world.random
        rates = {fault: rate * random.uniform(0.2, 2) for fault, rate in ACCIDENTS.items() if random.random() < 0.7}
        upheavals = random.sample(list(UPHEAVALS), random.choice((0, 1, 1, 2, 4)))
        self.world.rates = rates | {fault: UPHEAVALS[fault] for fault in upheavals}
        if not upheavals:  # after one, an enrolled agent needs a person to give it a new token
            self._token = self.cluster.guard()
        self.world.tell(f"faults: {', '.join(self.world.rates)}")

    def committed(self, agent, report):
        """The server has stored a report."""

    def destroying(self, host):
        """The host's state is about to be lost."""

    def database_restored(self):
        pass

    def may_copy(self, host):
        return host.folder.exists()

    def _new_host(self, name):
        label = f"{name}{next(self._numbers)}"
        return Host(label, name, self._folder / label)

    def start(self, host):
        process = host.process = Process(self.world, f"{host.label}.{next(self._numbers)}", host.folder)
        self._processes.append(process)
        self.world.tell(f"start {process.label}")
        host.link = Link(self.network, process.label, host.name, self._token)
        self.boot(host, Setup("e", host.name, host.link, process.state, self.options, plain=self._plain))

    def displaced(self, host):
        require(host.name in self.forked, f"{host.process.label} gave way, though no other process has its name")
        self.world.note("displaced", host.process.label)
        host.displaced = True

    def meddle(self):
        world, host = self.world, self.world.random.choice(self.hosts)
        if not host.running:
            if world.random.random() < (0.01 if host.displaced else 0.2):
                host.displaced = False
                self.start(host)
        elif world.strikes("crash", host.process.label):
            host.process.end()
        if world.random.random() < 0.01:
            world.tell("back up the database")
            self._database_backup = self.cluster.database.backup()
        if "restored state" in world.rates and world.random.random() < 0.02 and self.may_copy(host):
            self._state_backups[host.name] = self._copy(host)
        if world.strikes("restored database"):
            self.cluster.restore(self._database_backup)
            self.database_restored()
        if host.name in self._state_backups and world.strikes("restored state", host.label):
            self._replace(host, self._copy(self._state_backups[host.name]))
        elif world.strikes("lost state", host.label):
            self._replace(host, self._new_host(host.name))
        elif len(self.hosts) < 4 and world.strikes("twin", host.label):
            cloned = world.random.random() < 0.5 and self.may_copy(host)
            self.hosts.append(self._copy(host) if cloned else self._new_host(host.name))
            self.forked.add(host.name)

    def _copy(self, host):
        copy = self._new_host(host.name)
        self.world.tell(f"copy {host.label} to {copy.label}")
        shutil.copytree(host.folder, copy.folder, ignore=shutil.ignore_patterns("lock"))
        return copy

    def _replace(self, old, new):
        self.destroying(old)
        if old.running:
            old.process.end()
        self.hosts[self.hosts.index(old)] = new
        self.forked.add(old.name)

    def storm(self, steps):
        left = iter(range(steps, -1, -1))
        self.world.run(self.network, self.meddle, lambda: not next(left))
        self.world.rates = {}
        self.world.tell("the faults end")

    def revive(self):
        """As a supervisor and then a person would: restart what crashed, and one host of a name that has none."""
        for host in self.hosts:
            orphaned = all(other.displaced for other in self.hosts if other.name == host.name)
            if orphaned or not (host.running or host.displaced):
                host.displaced = False
                if host.running:
                    host.process.end()
                self.start(host)

    def close(self):
        for process in self._processes:
            process.unwind()
