"""The experiments on which the verdict is measured. The tests run smaller forms of them."""

import csv
from dataclasses import dataclass, field

import numpy as np

from fedbandit_agent.deciding.distribution import Distribution
from fedbandit_agent.randomness import Stream
from fedbandit_agent.sources.synthetic import Gaussian, GaussianRewards
from fedbandit_lab.simulation.trials import Plan, batches

from .thompson_cases import LIVE, bernoulli, gaussian, paced, plan_of, simulation_of


@dataclass(frozen=True)
class Case:
    """A plan, and what an application would do with `arms=`."""

    plan: Plan
    offered: dict[int, list[int]] = field(default_factory=dict)
    """By the round after which they hold, the only arms that may be chosen."""
    special_visitors: float = 0.0
    """The part of the visitors who may get only the first arm, and who convert at 20%."""

    def simulation(self, trials):
        simulation = simulation_of(self.plan, trials)
        for cohort in simulation.cohorts if self.special_visitors else ():
            player = cohort.player
            player._chooser = player.rewards = _SpecialVisitors(player, self.special_visitors)
        return simulation

    def run(self, trials, watch=lambda simulation, synced: None):
        def after_round(simulation, synced):
            for cohort in simulation.cohorts if simulation.t in self.offered else ():
                cohort.learner.situation.allowed[...] = False
                cohort.learner.situation.allowed[..., self.offered[simulation.t]] = True
                cohort.learner.version += 1
            watch(simulation, synced)

        return self.simulation(trials).run(watch=after_round)

    def first_winners(self, trials):
        return np.concatenate([self.run(batch).first_winners for batch in batches(self.plan, trials)])


class _SpecialVisitors:
    """It stands in for a player's chooser and its rewards."""

    def __init__(self, player, part):
        self._chooser, self._rewards, self._part, rows = player._chooser, player.rewards, part, player.learner.rows
        self._who, self._luck = (Stream(player.spec.seed, rows.trials, rows.names, name) for name in ("who", "luck"))
        self.go_to, player._plays_stretches = self._rewards.go_to, False

    def choose(self, times, now, pending, context):
        arms, distribution = self._chooser.choose(times, now, pending)
        self._special = self._who.at(times[0]) < self._part
        first = np.arange(distribution.weights.shape[-1]) == 0
        return arms * ~self._special, Distribution(np.where(self._special[..., None], first, distribution.weights))

    def pull(self, arms, step, counts):
        return np.where(self._special, self._luck.at(step) < 0.2, self._rewards.pull(arms, step, counts))


class HeavyTailed(Gaussian):
    """Log-normal rewards: the exponential of a gaussian source's."""

    def rewards(self, spec, rows):
        return _LogNormalRewards(spec, rows, self.stated(spec, rows), 0.0, self.noise)


class _LogNormalRewards(GaussianRewards):
    def _centres_and_means(self, stated):
        return stated, np.exp(stated + self._noise**2 / 2)

    def pull(self, arms, step, counts):
        return np.exp(super().pull(arms, step, counts))


def _following(rates, arms, horizon, **keys):
    """Identical arms, whose rate takes these values in equal stretches."""
    starts = np.linspace(0, horizon, len(rates), endpoint=False).astype(int).tolist()
    changes = {t + 1: [rate] * arms for t, rate in zip(starts[1:], rates[1:], strict=True)}
    return bernoulli([rates[0]] * arms, changes, **keys)


def moving_ties(horizon=13_000, **keys):
    """Identical arms in a world that moves, at ten live sites with a floor of 0.05."""

    def case(source, offered=None, special_visitors=0.0, **own):
        defaults = {"agents": 10, "horizon": horizon, "sync": LIVE, "policy": {"floor": 0.05}}
        return Case(plan_of(source, **defaults | keys | own), offered or {}, special_visitors)

    rising, step = np.linspace(0.05, 0.1, 100), [0.05] * 3 + [0.15] * 7
    waves = 0.08 + 0.03 * np.sin(np.linspace(0, 4 * np.pi, 100, endpoint=False))
    late = {"kind": "binary", "default": 0, "window": horizon / 200}
    climbing = [{"round": horizon * i // 20, "means": [i / 20] * 2} for i in range(1, 20)]
    half, third = horizon // 2, horizon // 3
    return {
        "Three arms; the rate rises from 5% to 10%": case(_following(rising, 3, horizon)),
        "The same, floor 0.01": case(_following(rising, 3, horizon), policy={"floor": 0.01}),
        "The same, no floor": case(_following(rising, 3, horizon), policy={}),
        "The same, `fixed` at 80, 10, 10": case(
            _following(rising, 3, horizon), policy={"name": "fixed", "weights": [80, 10, 10]}
        ),
        "Three arms; 8% ± 3%, two cycles": case(_following(waves, 3, horizon)),
        "Two arms; 5%, then 15% after three tenths": case(_following(step, 2, horizon)),
        "The same, in lockstep": case(_following(step, 2, horizon), sync={}),
        "The same, with late rewards and `default`": case(
            _following(step, 2, horizon, delay=horizon / 400), reward=late
        ),
        "Two arms at 5%; 30% of visitors, who convert at 20%, may get only the first": case(
            bernoulli([0.05] * 2), special_visitors=0.3
        ),
        "5%, then 8%, and a third arm offered from that moment": case(
            _following([0.05, 0.08], 3, horizon), {0: [0, 1], half: [0, 1, 2]}
        ),
        "Two arms at 8%; one is withheld through a slump to 4%": case(
            _following([0.08, 0.04, 0.08], 2, horizon), {third: [0], 2 * horizon // 3: [0, 1]}
        ),
        "Ten arms; the rate rises from 5% to 10%": case(_following(rising, 10, horizon), agents=4),
        "Real rewards that rise by one deviation": case(Gaussian(kind="gaussian", means=[0.0] * 2, changes=climbing)),
        "Log-normal rewards, σ = 2, that rise by a factor e": case(
            HeavyTailed(kind="gaussian", means=[0.0] * 2, noise=2.0, changes=climbing)
        ),
        "Real rewards: 1 with chance 0.005, and else 0": case(bernoulli([0.005] * 2), reward={}),
    }


def uneven_sites(objective, gap=0.0, **keys):
    """Two arms and six sites of three speeds, which disagree by up to 3σ. On average the first arm leads by `gap`."""
    gaps = np.array([1, 1, 3, 3, 25, 25])
    leads = np.array([1.0, 0.5, -2.0, -2.5, 1.5, -1.0])
    leads += gap - np.average(leads, weights=1 / gaps if objective in ("traffic", "pooled") else None)
    source = gaussian(np.arange(6)[:, None] + leads[:, None] * [0.5, -0.5])
    return Case(plan_of(source, agents=paced(gaps.tolist()), objective=objective, sync=LIVE, **keys))


def uneven_ties(horizon=13_000, **keys):
    return {
        f"Sites differ and tie on average, `{objective}`": uneven_sites(
            objective, horizon=horizon, policy={"floor": 0.05}, **keys
        )
        for objective in ("traffic", "sites", "pooled", "personal")
    }


def flights(path, rounds_a_day=36, **keys):
    """Three identical arms at each of three airports, at that airport's rate of each day."""
    days = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            totals = days.setdefault(row["date"], {}).setdefault(row["origin"], np.zeros(2))
            totals += int(row["on_time"]), int(row["flights"])
    rates = [[[hits / all_] * 3 for _, (hits, all_) in sorted(days[day].items())] for day in sorted(days)]
    source = bernoulli(rates[0], {i * rounds_a_day + 1: row for i, row in enumerate(rates) if i})
    sized = {"agents": 3, "horizon": len(rates) * rounds_a_day, "sync": LIVE, "policy": {"floor": 0.05}}
    return Case(plan_of(source, **sized | keys))


def clear_gaps(**keys):
    """Experiments in which the first arm is the best."""
    keys = {"policy": {"floor": 0.1}} | keys
    ten = {"agents": 10} | keys
    return {
        "Binary, 0.53 against four at 0.5": Case(plan_of(bernoulli([0.53] + [0.5] * 4), **ten)),
        "Binary, 0.01 against four at 0.005": Case(plan_of(bernoulli([0.01] + [0.005] * 4), **ten)),
        "Real, 0.1σ above four others": Case(plan_of(gaussian([3.1] + [3.0] * 4), **ten)),
        "Real, 0.2σ above 29 others, floor 0.02": Case(
            plan_of(gaussian([3.2] + [3.0] * 29), **ten | {"policy": {"floor": 0.02}, "agents": 5})
        ),
        "Sites differ, `traffic`, 0.2σ": uneven_sites("traffic", 0.2, **keys),
        "Sites differ, `sites`, 0.5σ": uneven_sites("sites", 0.5, **keys),
    }


def steady_gaps(horizon=13_000, **keys):
    """Arms whose differences stay, and whose first is the control."""

    def case(source, **own):
        defaults = {"agents": 10, "horizon": horizon, "sync": LIVE, "policy": {"floor": 0.05}}
        return Case(plan_of(source, verdict={"control": "0"}, **defaults | keys | own))

    gaps, sites = np.array([0.0, 0.02, -0.01]), np.random.default_rng(0).normal(size=(10, 3))
    rising = {horizon * i // 20: 0.05 + 0.01 * i + gaps for i in range(1, 20)}
    return {
        "Binary; a rate that rises from 5% to 24%": case(bernoulli(0.05 + gaps, rising)),
        "The same, `fixed`": case(bernoulli(0.05 + gaps, rising), policy={"name": "fixed"}),
        "The same, no floor": case(bernoulli(0.05 + gaps, rising), policy={}),
        "Real; sites differ, `sites`": case(gaussian(sites), objective="sites"),
        "Log-normal, σ = 1": case(HeavyTailed(kind="gaussian", means=[0.0, 0.2, -0.2], noise=1.0)),
    }


def coverage(case, trials):
    """For each trial: whether, after every sync, the comparisons held the truth; and whether the gain did."""
    found = []
    for batch in batches(case.plan, trials):
        covered, earned = np.ones((2, len(batch)), bool), np.zeros((2, len(batch)))
        before = 0.0

        def look(simulation, synced, covered=covered, earned=earned):
            nonlocal before
            [cohort], t = simulation.cohorts, simulation.t
            # The gain's truth: the true means of the arms chosen, less the control's, where that had its chance.
            pulls, before = cohort.player.pulls - before, cohort.player.pulls.copy()
            if t > 1:
                means, chances = (
                    simulation.truth.means(t),
                    cohort.player._chooser._distributions[None].probabilities[..., :1],
                )
                counted = pulls * (chances >= 0.001)
                earned += (counted * (means - means[..., :1])).sum((1, 2)), counted.sum((1, 2))
            if synced and t > 1:
                comparer, values = simulation.server.comparer(), simulation.truth.values(t)[:, 0]
                covered[0] &= _holds(comparer.against(np.array(0)), values - values[:, :1]).all(-1)
                covered[1] &= _holds(comparer.gain(), earned[0] / earned[1])

        case.run(batch, look)
        found.append(covered)
    return np.concatenate(found, axis=1)


def _holds(interval, truth):
    return ~((truth < interval.low) | (truth > interval.high))
