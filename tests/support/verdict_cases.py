"""The experiments on which the verdict is measured. The tests run smaller forms of them."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

from fedbandit_agent.deciding.distribution import Distribution
from fedbandit_agent.randomness import Stream
from fedbandit_agent.sources.synthetic import Gaussian
from fedbandit_lab.simulation.trials import Plan, batches

from .skewed_sources import HeavyTailed, orders
from .thompson_cases import LIVE, bernoulli, gaussian, never_forgetting, paced, simulation_of, varied

PRIVATE = {"epsilon": 1.0}


@dataclass(frozen=True)
class Case:
    """A plan, and what an application would do with `arms=`."""

    plan: Plan
    offered: dict[int, list[int]] = field(default_factory=dict)
    """By the round after which they hold, the only arms that may be chosen."""
    special_visitors: float = 0.0
    """The part of the visitors who may get only the first arm, and who convert at 20%."""
    lost: Callable | None = None
    """From the arms and rewards to the chance that each reward comes too late. The source needs a `delay`."""

    def with_no_setting(self):
        """The same world under a live `thompson` with its defaults."""
        keys = {"policy": {}, "sync": LIVE, "reward": self.plan.spec.reward.model_dump(exclude={"half_life"})}
        return replace(self, plan=varied(self.plan, **keys))

    def simulation(self, trials):
        simulation = simulation_of(self.plan, trials)
        for cohort in simulation.cohorts if self.special_visitors else ():
            player = cohort.player
            player._chooser = player.rewards = _SpecialVisitors(player, self.special_visitors)
        for cohort in simulation.cohorts if self.lost else ():
            _lose_rewards(cohort.player._late, self.lost)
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


def _lose_rewards(late, chance):
    luck, opened = late._delays, late.open

    def open_with_its_delay(outcome, time):
        lost = luck.at(time) < chance(outcome.arm, outcome.reward)
        late._delays = SimpleNamespace(at=lambda _: lost * (1 - 1e-15))
        return opened(outcome, time)

    late.open = open_with_its_delay


class _SpecialVisitors:
    """It stands in for a player's chooser and its rewards."""

    def __init__(self, player, part):
        self._chooser, self._rewards, self._part, rows = player._chooser, player.rewards, part, player.learner.rows
        self._who, self._luck = (Stream(player.spec.seed, rows.trials, rows.names, name) for name in ("who", "luck"))
        self.go_to, player._plays_stretches = self._rewards.go_to, False

    @property
    def first_stale_at(self):
        return self._chooser.first_stale_at

    def choose(self, times, now, pending, context):
        arms, distribution = self._chooser.choose(times, now, pending)
        self._special = self._who.at(times[0]) < self._part
        first = np.arange(distribution.weights.shape[-1]) == 0
        return arms * ~self._special, Distribution(np.where(self._special[..., None], first, distribution.weights))

    def pull(self, arms, step, counts):
        return np.where(self._special, self._luck.at(step) < 0.2, self._rewards.pull(arms, step, counts))


def _following(rates, arms, horizon, **keys):
    """Identical arms, whose rate takes these values in equal stretches."""
    starts = np.linspace(0, horizon, len(rates), endpoint=False).astype(int).tolist()
    changes = {t + 1: [rate] * arms for t, rate in zip(starts[1:], rates[1:], strict=True)}
    return bernoulli([rates[0]] * arms, changes, **keys)


def moving_ties(horizon=13_000, **keys):
    """Identical arms in a world that moves, at ten live sites with a floor of 0.05."""

    def case(source, offered=None, special_visitors=0.0, **own):
        defaults = {"agents": 10, "horizon": horizon, "sync": LIVE, "policy": {"floor": 0.05}}
        return Case(never_forgetting(source, **defaults | keys | own), offered or {}, special_visitors)

    rising, step = np.linspace(0.05, 0.1, 100), [0.05] * 3 + [0.15] * 7
    waves = 0.08 + 0.03 * np.sin(np.linspace(0, 4 * np.pi, 100, endpoint=False))
    late = {"kind": "binary", "default": 0, "window": horizon / 200}
    climbing = [{"round": horizon * i // 20, "means": [i / 20] * 2} for i in range(1, 20)]
    half, third = horizon // 2, horizon // 3
    return {
        "Three arms; the rate rises from 5% to 10%": case(_following(rising, 3, horizon)),
        "The same, floor 0.01": case(_following(rising, 3, horizon), policy={"floor": 0.01}),
        "The same, no floor": case(_following(rising, 3, horizon), policy={"floor": 0}),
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
        "5% buy at 10, or 0.5% at 100": case(orders([0.05, 0.005], [10, 100])),
        "Privacy, ε = 1; three arms whose rate rises from 5% to 10%": case(
            _following(rising, 3, horizon), privacy=PRIVATE
        ),
        "Privacy; two arms; 5%, then 15%": case(_following(step, 2, horizon), privacy=PRIVATE),
        "Privacy; 8% ± 3%, with late rewards and `default`": case(
            _following(waves, 2, horizon, delay=horizon / 400), reward=late, privacy=PRIVATE
        ),
        "Privacy; 30% of visitors may get only the first arm": case(
            bernoulli([0.05] * 2), special_visitors=0.3, privacy=PRIVATE
        ),
    }


def _live(source, lost=None, **keys):
    return Case(never_forgetting(source, **{"agents": 10, "sync": LIVE, "policy": {"floor": 0.05}} | keys), lost=lost)


def rare_orders(horizon=20_000, **keys):
    """The second arm is the better one, and sells seldom."""
    keys |= {"horizon": horizon}
    return {
        "5% buy at 10, or 0.25% at 300": _live(orders([0.05, 0.0025], [10, 300]), **keys),
        "The same, with `min`, `max` and `clip`": _live(
            orders([0.05, 0.0025], [10, 300]), reward={"min": 0, "max": 300, "clip": True}, **keys
        ),
        "20% buy at 5, or 1% at 150": _live(orders([0.2, 0.01], [5, 150]), **keys),
    }


_SOON, _CLICKS = {"window": 5}, {"kind": "binary", "window": 5}


def bad_deliveries(horizon=2000, **keys):
    """The rewards that count in time point to an arm that is not the one best."""
    keys |= {"horizon": horizon}

    def zeros_of_the_second(arms, rewards):
        return 0.4 * (arms == 1) * (rewards == 0)

    return {
        **{
            f"Equal arms at {rate:.0%}; one loses 40% of its zeros": _live(
                bernoulli([rate] * 2, delay=1), zeros_of_the_second, reward=_CLICKS, **keys
            )
            for rate in (0.1, 0.5, 0.9)
        },
        "Only orders are sent: 10% of 20, or 5% of 30": _live(
            orders([0.1, 0.05], [20, 30], spread_of_prices=0.2, delay=1), lambda _, r: r == 0, reward=_SOON, **keys
        ),
        "The same: 5% of 20, or 4.5% of 22": _live(
            orders([0.05, 0.045], [20, 22], spread_of_prices=0.1, delay=1), lambda _, r: r == 0, reward=_SOON, **keys
        ),
        "10% buy, or 15% of whom four fifths buy after the window": _live(
            bernoulli([0.1, 0.15], delay=1), lambda arms, _: 0.8 * (arms == 1), reward=_CLICKS | {"default": 0}, **keys
        ),
    }


def healthy_deliveries(horizon=2000, **keys):
    """The first arm is the best, and no loss should keep it from winning."""
    keys |= {"horizon": horizon}
    clicks, close, apart = (bernoulli(rates, delay=1) for rates in ([0.15, 0.1], [0.55, 0.5, 0.5], [0.5, 0.1]))
    rising = bernoulli([0.15, 0.1], {horizon // 4: [0.35, 0.3]}, delay=1)
    amounts = Gaussian(kind="gaussian", means=[102.0, 100.0], noise=10.0, delay=1)

    def a_tenth(arms, rewards):
        return 0.1

    return {
        "Rewards that take a second or so": _live(clicks, reward=_CLICKS | {"window": 60}, **keys),
        "A tenth of all rewards are lost; 15% against 10%": _live(clicks, a_tenth, reward=_CLICKS, **keys),
        "The same; 55% against two at 50%": _live(close, a_tenth, reward=_CLICKS, **keys),
        "The same; real rewards": _live(amounts, a_tenth, reward=_SOON, **keys),
        "The same, with `default` and a rise": _live(rising, a_tenth, reward=_CLICKS | {"default": 0}, **keys),
        "50% against 10%, which loses 5% of its rewards": _live(
            apart, lambda arms, _: 0.05 * (arms == 1), reward=_CLICKS, **keys
        ),
    }


def uneven_sites(objective, gap=0.0, **keys):
    """Two arms and six sites of three speeds, which disagree by up to 3σ. On average the first arm leads by `gap`."""
    gaps = np.array([1, 1, 3, 3, 25, 25])
    leads = np.array([1.0, 0.5, -2.0, -2.5, 1.5, -1.0])
    leads += gap - np.average(leads, weights=1 / gaps if objective in ("traffic", "pooled") else None)
    source = gaussian(np.arange(6)[:, None] + leads[:, None] * [0.5, -0.5])
    return Case(never_forgetting(source, agents=paced(gaps.tolist()), objective=objective, sync=LIVE, **keys))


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
    return Case(never_forgetting(source, **sized | keys))


def clear_gaps(**keys):
    """Experiments in which the first arm is the best."""
    keys = {"policy": {"floor": 0.1}} | keys
    ten = {"agents": 10} | keys
    return {
        "Binary, 0.53 against four at 0.5": Case(never_forgetting(bernoulli([0.53] + [0.5] * 4), **ten)),
        "Binary, 0.01 against four at 0.005": Case(never_forgetting(bernoulli([0.01] + [0.005] * 4), **ten)),
        "Real, 0.1σ above four others": Case(never_forgetting(gaussian([3.1] + [3.0] * 4), **ten)),
        "Real, 0.2σ above 29 others, floor 0.02": Case(
            never_forgetting(gaussian([3.2] + [3.0] * 29), **ten | {"policy": {"floor": 0.02}, "agents": 5})
        ),
        "Sites differ, `traffic`, 0.2σ": uneven_sites("traffic", 0.2, **keys),
        "Sites differ, `sites`, 0.5σ": uneven_sites("sites", 0.5, **keys),
    }


def steady_gaps(horizon=13_000, **keys):
    """Arms whose differences stay, and whose first is the control."""

    def case(source, **own):
        defaults = {"agents": 10, "horizon": horizon, "sync": LIVE, "policy": {"floor": 0.05}}
        return Case(never_forgetting(source, verdict={"control": "0"}, **defaults | keys | own))

    gaps, sites = np.array([0.0, 0.02, -0.01]), np.random.default_rng(0).normal(size=(10, 3))
    rising = {horizon * i // 20: 0.05 + 0.01 * i + gaps for i in range(1, 20)}
    return {
        "Binary; a rate that rises from 5% to 24%": case(bernoulli(0.05 + gaps, rising)),
        "The same, `fixed`": case(bernoulli(0.05 + gaps, rising), policy={"name": "fixed"}),
        "The same, no floor": case(bernoulli(0.05 + gaps, rising), policy={"floor": 0}),
        "Real; sites differ, `sites`": case(gaussian(sites), objective="sites"),
        "Log-normal, σ = 1": case(HeavyTailed(kind="gaussian", means=[0.0, 0.2, -0.2], noise=1.0)),
    }


def served_to_all(horizon=3000, **keys):
    """Cases for the estimates. Those with a metric have one whose rate follows the reward's."""
    gaps, metric = np.array([0.0, 0.02, -0.01]), {"metrics": {"m": {"kind": "binary"}}}
    rising = bernoulli(0.05 + gaps, {horizon * i // 20: 0.05 + 0.01 * i + gaps for i in range(1, 20)})
    effects = {"device": {"phone": [-0.06, -0.12], "desktop": [0.06, 0.12]}}
    devices, context = bernoulli([0.14, 0.14], effects=effects), {"context": {"device": ["phone", "desktop"]}}
    keys |= {"horizon": horizon, "agents": 4}
    return {
        "A rate that rises from 5% to 24%": _live(rising, **metric, **keys),
        "The same, no floor": _live(rising, policy={}, **metric, **keys),
        "The same, with privacy": _live(rising, privacy=PRIVATE, **keys),
        "Each device has its own best arm": _live(devices, **context, **metric, **keys),
        "The same, no floor ": _live(devices, policy={}, **context, **metric, **keys),
        "Ten arms near 0.5%": _live(bernoulli(np.linspace(0.003, 0.007, 10)), policy={"floor": 0.02}, **keys),
        "Real; sites differ, `sites`": _live(
            gaussian(np.random.default_rng(0).normal(size=(4, 3))), objective="sites", **keys
        ),
    }
