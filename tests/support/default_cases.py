"""Live experiments with no `floor` and no `half_life`, and what is measured of them. The tests run smaller forms."""

import numpy as np

from fedbandit_agent.sources.synthetic import Bernoulli
from fedbandit_lab.simulation.trials import batches

from .thompson_cases import LIVE, bernoulli, plan_of, simulation_of

EVEN_SPLIT = {"policy": {"name": "fixed"}, "sync": LIVE | {"every": 60}}
"""It is looked at as often as a site with no setting syncs."""
OF_RELEASE_2 = {"policy": {"floor": 0}, "reward": {"kind": "binary", "half_life": "never"}}


def with_no_setting(rates, decisions, changes=None, agents=10, **keys):
    """`changes` has later rates, by round."""
    source = rates if isinstance(rates, Bernoulli) else bernoulli(rates, changes)
    return plan_of(source, **{"agents": agents, "horizon": decisions // agents, "sync": LIVE} | keys)


def watched(plan, trials, look):
    """For each batch of trials, `look(simulation, seen)` is called after every round, and fills the dict `seen` with
    arrays whose first axis is the trials."""
    found = []
    for batch in batches(plan, trials):
        found.append(seen := {})
        simulation_of(plan, batch).run(watch=lambda simulation, synced, seen=seen: look(simulation, seen))
    return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def pulls_between(plan, trials, *rounds):
    """Each site's pulls of each arm from one of the rounds to the next, (spans, trials, sites, arms)."""

    def look(simulation, seen):
        if simulation.t in rounds:
            seen[simulation.t] = simulation.cohorts[0].player.pulls.copy()

    seen = watched(plan, trials, look)
    return np.diff([seen[t] for t in rounds], axis=0)


def withdrawals(plan, trials, broken_at):
    """For each trial: whether the first arm had won when it broke; and the decisions until that was withdrawn."""

    def look(simulation, seen):
        changes, sites = simulation.server._notes.changes, len(plan.spec.agents)
        if simulation.t == broken_at:
            seen["had won"] = np.broadcast_to(changes.winner == 0, len(simulation.server.playing)).copy()
            seen["decisions"], seen["before"] = np.full(len(seen["had won"]), np.inf), changes.restarts.number
        elif simulation.t > broken_at:
            now = np.where(changes.restarts.number > seen["before"], (simulation.t - broken_at) * sites, np.inf)
            seen["decisions"] = np.minimum(seen["decisions"], now)

    seen = watched(plan, trials, look)
    return seen["had won"], seen["decisions"]


def dead_at_one_site(rates, dead_from, dead_until, horizon, **keys):
    """At the first of ten sites, the first arm gives nothing for those rounds."""
    healthy = np.tile(rates, (10, 1))
    dead = healthy * (np.arange(healthy.size).reshape(healthy.shape) > 0)
    changes = ({dead_from: dead} if dead_from else {}) | {dead_until: healthy}
    return with_no_setting(healthy if dead_from else dead, 10 * horizon, changes, **keys)


def broken_with_context(rates, broken, at, horizon, **keys):
    """Phones favour the first arm more than desktops do. In round `at` its rate falls to `broken`, for everyone."""
    effect = [(rates[0] - rates[1]) / 2, *[0] * (len(rates) - 1)]
    effects = {"device": {"phone": effect, "desktop": [-each for each in effect]}}
    source = bernoulli(rates, {at: [broken, *rates[1:]]}, effects=effects)
    return with_no_setting(source, 10 * horizon, context={"device": ["phone", "desktop"], "age": "number"}, **keys)
