"""Intervals for a policy's mean reward that hold however heavy the weights are, and however adaptive the log.

They come from betting (Waudby-Smith, Wu, Ramdas, Karampatziakis and Mineiro, "Anytime-valid off-policy inference for
contextual bandits"). To test that the mean is at most m, stake a share λ of one's wealth on each row's gain g ≥ -1,
whose expectation is then at most 0:

    wealth(m) = the mean over some λ of Π (1 + λ·g)

It reaches 2/α with a chance of at most α/2, so the means at which it does are ruled out. The upper end is the lower end
for 1 - reward. Rewards lie in [0, 1] here, and a row's weight is w = the policy's probability / the logged probability.
"""

import math
from collections.abc import Callable

import numpy as np

from fedbandit_protocol.arrays import Array

_LARGEST_STAKE, _STAKE_RATIO = 0.9, 2.5
_HALVINGS = 30
_CHUNK = 8192


def interval(
    weights: Array, rewards: Array, counts: Array, confidence: float, heaviest: float | None = None
) -> tuple[float, float]:
    """Each row occurs `counts` times. `heaviest` is the largest weight that any row could have had, if that is known.

    Without it, g = w·reward / m - 1, which asks nothing of the rows that the log happens to lack. With it,
    g = w·(reward - m) / (heaviest·m), in which the chance variation of the weights cancels.
    """
    distinct, which = np.unique(weights + 1j * rewards, return_inverse=True)
    weights, rewards, counts = distinct.real, distinct.imag, np.bincount(which, counts)
    # The best stake lies between about 1/rows, for a single reward, and 1.
    steps = math.ceil(math.log(2 * counts.sum(), _STAKE_RATIO))
    stakes = _LARGEST_STAKE / _STAKE_RATIO ** np.arange(steps)

    def lower_end(rewards: Array) -> float:
        earned, spent = (
            (weights * rewards, 1.0) if heaviest is None else (weights * rewards / heaviest, weights / heaviest)
        )
        goal = math.log(2 / (1 - confidence))
        return _last_true(lambda mean: _log_wealth(earned / mean - spent, counts, stakes) >= goal)

    return lower_end(rewards), 1 - lower_end(1 - rewards)


def _log_wealth(gains: Array, counts: Array, stakes: Array) -> float:
    parts = (slice(start, start + _CHUNK) for start in range(0, len(gains), _CHUNK))
    logs = sum(np.log1p(stakes[:, None] * gains[part]) @ counts[part] for part in parts)
    return float(np.logaddexp.reduce(logs)) - math.log(len(stakes))


def _last_true(ruled_out: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if ruled_out(middle) else (low, middle)
    return low
