"""Ordinary traffic that could fool a verdict, at real sites that report to a server in this process."""

import random
from contextlib import ExitStack, closing, contextmanager

from fedbandit_server.storage.database import open_database

from .reports import ReportingSite
from .services import Clock, Replica

DAY = 86_400
ERRORS = {"errors": {"kind": "binary", "goal": "min", "limit": 0.05}}


@contextmanager
def fleet(sites, options=None, **keys):
    """A server with an experiment of the arms a and b, and its sites."""
    with open_database("sqlite://") as engine, ExitStack() as stack:
        (server := Replica(engine, Clock())).create(**{"reward": {"kind": "binary"}, "policy": {"floor": 0.05}} | keys)
        made = [ReportingSite(server, str(number), **options or {}) for number in range(sites)]
        for site in made:
            site.sync()
            if site.keys:
                stack.enter_context(closing(site.keys))
        yield server, made


def look(server, sites, seconds):
    server.clock.now += seconds
    for site in sites:
        site.sync()
    return server.status()


def regulars_name_a_winner(seed, lead=0.0):
    """200 regulars, who always or never buy, come on each of 28 days, and `sticky` is a day."""
    luck = random.Random(seed)
    appetites = [luck.random() for _ in range(200)]
    with fleet(1, seed=seed, sticky=DAY) as (server, [site]):
        for _ in range(28):
            for regular, appetite in enumerate(appetites):
                decision = site.decide(key=str(regular))
                site.reward(decision, appetite < 0.3 + lead * (decision.arm == "a"))
            if look(server, [site], DAY + 1)["winner"]:
                return True
    return False


def a_balancer_names_a_winner(seed, lead=0.0):
    """Each of 1,000 visitors is seen at all of 8 agents, and buys at all of them or at none."""
    luck = random.Random(seed)
    with fleet(8, seed=seed, sticky=1e9, policy={"name": "fixed"}) as (server, sites):
        for turn in range(5):
            for visitor in range(200):
                appetite = luck.random()
                for site in sites:
                    decision = site.decide(key=f"{turn} {visitor}")
                    site.reward(decision, appetite < 0.3 + lead * (decision.arm == "a"))
            if look(server, sites, 60)["winner"]:
                return True
    return False


def with_slow_buyers(seed, how):
    """The statuses, as a sells to 10% at once, and b to 15%, of whom four fifths take long. `how` is "id" or "key" for
    rewards that come after three windows, or "max_open" for ones that come after their window was closed early."""
    luck, slow, statuses, capped = random.Random(seed), [], [], how == "max_open"
    reward = {"kind": "binary", "default": 0, "window": 1e6 if capped else 10}
    with fleet(1, {"max_open": 300} if capped else {}, seed=seed, reward=reward, policy={"floor": 0.2}) as (
        server,
        [site],
    ):
        for turn in range(12):
            slow.append([])
            for visitor in range(500):
                decision = site.decide(key=(key := f"{turn} {visitor}"))
                if luck.random() < {"a": 0.1, "b": 0.15}[decision.arm]:
                    name = key if how == "key" else decision
                    if decision.arm == "b" and luck.random() < 0.8:
                        slow[-1].append(name)
                    else:
                        site.reward(name, 1)
            for name in slow.pop(0) if len(slow) > 1 else ():
                site.reward(name, 1)
            statuses.append(look(server, [site], 31))
    return statuses


def by_device(server, sites, seed, decisions, rates, errors=None):
    """70% of the visitors have a phone. `rates` are by arm and device, and `errors` by device. It gives the status."""
    luck = random.Random(seed)
    for _ in range(10):
        for site in sites:
            for _ in range(decisions // 10 // len(sites)):
                device = "phone" if luck.random() < 0.7 else "desktop"
                decision = site.decide(context={"device": device})
                site.reward(decision, luck.random() < rates[decision.arm][device])
                if errors:
                    site.reward(decision, luck.random() < errors[device], "errors")
        status = look(server, sites, 10)
    return status


def with_errors(server, site, luck, decisions, errors):
    """The arm a earns more. The site syncs after every 500 decisions, and no time passes. It gives the arms served."""
    served = []
    for _ in range(decisions // 500):
        for _ in range(500):
            served.append((decision := site.decide()).arm)
            site.reward(decision, luck.random() < {"a": 0.2, "b": 0.1}[decision.arm])
            site.reward(decision, luck.random() < errors[decision.arm], "errors")
        site.sync()
    return served


def a_shared_outage_pauses_an_arm(seed, floor=0.05):
    luck = random.Random(seed)
    with fleet(1, seed=seed, metrics=ERRORS, policy={"floor": floor}) as (server, [site]):
        for decisions, rate in ((2000, 0.01), (3000, 0.3), (1000, 0.01)):
            with_errors(server, site, luck, decisions, dict.fromkeys("ab", rate))
        return "paused" in server.status()["spec"]


def visitors_of_a_broken_arm(seed, good=100_000, later=20_000):
    """How many of the later visitors get the best arm, once it fails 30% of the time. There is no floor."""
    luck = random.Random(seed)
    with fleet(1, seed=seed, metrics=ERRORS, policy={}) as (server, [site]):
        with_errors(server, site, luck, good, {"a": 0.01, "b": 0.01})
        return with_errors(server, site, luck, later, {"a": 0.3, "b": 0.01}).count("a")


def _two_rare_values(luck, others):
    value = luck.choices([luck.gauss(0, 1), 100, 500], [98, 1, 1])[0]
    return value, {100: "a", 500: "b"}.get(value, others), value in (100, 500)


def _ages(luck, early):
    age = early or luck.uniform(40, 80)
    return age, "a" if age < 60 else "b", not early


ODD_NUMBERS = {
    "Near 0, but for 1% at 100 and 1% at 500": lambda luck, t: _two_rare_values(luck, None),
    "The same, where the many want the arm of those at 500": lambda luck, t: _two_rare_values(luck, "b"),
    "Ages of 20 to 21, and after 15,000 of 40 to 80": lambda luck, t: _ages(luck, t < 15_000 and 20 + luck.random()),
    "60 ages of 30, one of 1e9, and then 40 to 80": lambda luck, t: _ages(luck, 30 * (t < 60) + 1e9 * (t == 60)),
}
"""From a decision's number to its visitor's number, the arm that suits them, and whether they are in question."""


def part_suited(name, seed, sites=1):
    """Of the visitors in question, after 20,000 decisions. The arm that suits earns 0.4, and the other 0.1."""
    luck, visitor = random.Random(seed), ODD_NUMBERS[name]
    with fleet(sites, seed=seed, context={"x": "number"}, policy={}) as (server, made):
        for t in range(20_000):
            value, suits, _ = visitor(luck, t)
            decision = (site := made[t % sites]).decide(context={"x": value})
            site.reward(decision, luck.random() < (0.25 if suits is None else 0.4 if suits == decision.arm else 0.1))
            if t % 1000 == 999:
                look(server, made, 10)
        later = [each for each in (visitor(luck, 20_000) for _ in range(20_000)) if each[2]][:400]
        return sum(made[0].decide(context={"x": value}).arm == suits for value, suits, _ in later) / len(later)
