"""Made-up logs with known truths, for `evaluate`. Each gives the arms, rewards and logged probabilities of some rows,
and each arm's true mean over them."""

import numpy as np
import pandas

import fedbandit


def _drawn(random, chances, means):
    """Both are (rows, arms)."""
    rows, arms = np.arange(len(chances)), (random.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)
    return arms, 1.0 * (random.random(len(rows)) < means[rows, arms]), chances[rows, arms]


def rare_choices(random, rows):
    """For a fifth of the visitors, arm 0 has a chance of 1 in 2,000. It pays best just for them."""
    kind = 1 * (random.random(rows) < 0.2)
    chances, means = np.array([[0.5, 0.5], [0.0005, 0.9995]]), np.array([[0.1, 0.2], [0.9, 0.2]])
    return *_drawn(random, chances[kind], means[kind]), [0.8, 0.2] @ means


def long_tail(random, rows):
    """Rare clicks, and probabilities drawn so that the weights have no variance."""
    means = np.array([0.02, 0.01, 0.005, 0.03])
    return *_drawn(random, random.dirichlet([0.4] * 4, rows), np.tile(means, (rows, 1))), means


def adaptive(random, rows):
    """A greedy policy whose exploration falls as 1/t, while all means drift upwards."""
    means = np.array([0.3, 0.4, 0.35]) + np.linspace(0, 0.4, rows)[:, None]
    parts, sums, counts = [], np.ones(3), np.full(3, 2.0)
    for start in range(0, rows, 50):
        explored = 50 / (start + 50)
        chances = explored / 3 + (1 - explored) * (np.arange(3) == (sums / counts).argmax())
        parts.append(_drawn(random, np.tile(chances, (50, 1)), means[start : start + 50]))
        sums, counts = sums + np.bincount(*parts[-1][:2], 3), counts + np.bincount(parts[-1][0], minlength=3)
    return *map(np.concatenate, zip(*parts, strict=True)), means.mean(0)


def canary(random, rows):
    """A fixed split of 1 to 99."""
    means = np.array([0.1, 0.05])
    return *_drawn(random, np.tile([0.01, 0.99], (rows, 1)), np.tile(means, (rows, 1))), means


LOGS = [rare_choices, long_tail, adaptive, canary]


def coverage(log, trials, rows):
    """For `uniform` and `always:0`: how often our interval holds the truth, how often a Gaussian one does, and our
    interval's mean width."""
    found = []
    for trial in range(trials):
        arms, rewards, probabilities, means = log(np.random.default_rng(trial), rows)
        frame = pandas.DataFrame({"arm": arms, "reward": rewards, "probability": probabilities})
        evaluation = fedbandit.evaluate(frame)
        for name, chances, truth in [("uniform", 1 / len(means), means.mean()), ("always:0", arms == 0, means[0])]:
            terms, ours = chances / probabilities * rewards, evaluation[name]
            gaussian = abs(terms.mean() - truth) <= 1.96 * terms.std() / np.sqrt(rows)
            found.append((ours.low <= truth <= ours.high, gaussian, ours.high - ours.low))
    return dict(zip(["uniform", "always:0"], np.reshape(found, (trials, 2, 3)).mean(0), strict=True))
