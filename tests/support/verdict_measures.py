"""What is measured of the verdict after every sync of a case."""

import numpy as np

from fedbandit_lab.simulation.trials import batches
from fedbandit_protocol.verdict.estimates import estimates
from fedbandit_protocol.verdict.metrics import metric_comparer, metric_estimates
from fedbandit_protocol.verdict.standing import standing


def held_up(case, trials):
    """For each trial: whether its delivery ever kept a winner back; and whether it had one in the end."""
    found = []
    for batch in batches(case.plan, trials):
        seen = np.zeros((2, len(batch)), bool)

        def look(simulation, synced, seen=seen):
            if synced:
                now = standing(simulation.server.comparer())
                seen[0] |= now.doubts.any() & ~now.unbeaten.any(-1)
                seen[1] = now.won

        case.run(batch, look)
        found.append(seen)
    return np.concatenate(found, axis=1)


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


def estimates_coverage(case, trials):
    """For each trial: whether, after every sync, all estimates' intervals held the truth; whether the metric's did;
    and the width of the leader's last one. The truth is the mean of the arm's true means so far."""
    found = []
    for batch in batches(case.plan, trials):
        simulation, seen, totals = case.simulation(batch), np.ones((3, len(batch))), 0.0
        _copy_rewards_into_the_metric(simulation.cohorts[0].player)

        def look(simulation, synced, seen=seen):
            nonlocal totals
            totals = totals + simulation.truth.values(simulation.t)[:, 0] * (simulation.t > 0)
            if synced and simulation.t > 1:
                comparer, truth = simulation.server.comparer(), totals / simulation.t
                own = estimates(comparer, leader := standing(comparer).leader)
                seen[0] *= _holds(own, truth).all(-1)
                seen[2] = (own.high - own.low)[np.arange(len(leader)), leader]
                if comparer.spec.metrics:
                    seen[1] *= _holds(metric_estimates(metric_comparer(comparer, "m"), leader), truth).all(-1)

        simulation.run(watch=look)
        found.append(seen)
    return np.concatenate(found, axis=1)


def _copy_rewards_into_the_metric(player):
    """It is the reward of a second pull of the same arm, for the same visitor."""
    rewards = player.rewards
    player._plays_stretches, rewards.metrics = False, lambda arms, t: rewards.pull(arms, t + 10**9, None)[..., None]


def _holds(interval, truth):
    return ~((truth < interval.low) | (truth > interval.high))
