"""Discrete Laplace noise: P(k) is proportional to exp(-rate·|k|).

A real site draws it exactly, in integers and from the operating system's randomness, by algorithms 1 and 2 of "The
Discrete Gaussian for Differential Privacy" (Canonne, Kamath and Steinke). Noise made from floating-point numbers
would give its input away in its last bits.
"""

from collections.abc import Callable
from fractions import Fraction
from secrets import randbelow

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.privacy import steps

from ..randomness import Stream
from ..rows import Rows
from ..site_statistic import Noise

Below = Callable[[int], int]


def discrete_laplace(rate: Fraction, below: Below) -> int:
    """With rate = s/t: U + t·V is geometric with the ratio exp(-1/t), so a sth of it is with the ratio exp(-rate)."""
    while True:
        remainder, wholes = below(rate.denominator), 0
        if not _happens(remainder, rate.denominator, below):
            continue
        while _happens(1, 1, below):
            wholes += 1
        size, negative = (remainder + rate.denominator * wholes) // rate.numerator, below(2)
        if size or not negative:  # or 0 would come twice as often
            return -size if negative else size


def _happens(top: int, bottom: int, below: Below) -> bool:
    """True with the probability exp(-x), for x = top/bottom ≤ 1: the first k for which a coin of x/k fails is odd."""
    k = 1
    while below(bottom * k) < top:
        k += 1
    return k % 2 == 1


def secret_noise(spec: Spec) -> Noise:
    def noise(marked: Array, released: Array) -> Array:
        assert spec.privacy
        rate = Fraction(spec.privacy.epsilon) / steps(spec)
        return np.array([discrete_laplace(rate, randbelow) for _ in range(np.count_nonzero(marked))], float)

    return noise


def seeded_noise(spec: Spec, rows: Rows) -> Noise:
    """For the simulator alone: the difference of two geometric numbers."""
    stream = Stream(spec.seed, rows.trials, rows.names, "noise")

    def noise(marked: Array, released: Array) -> Array:
        assert spec.privacy
        places = 2 * (released.astype(np.int64) * marked.shape[-1] + np.arange(marked.shape[-1]))
        sizes = [-np.log1p(-stream.each(places + i)[marked]) * steps(spec) / spec.privacy.epsilon for i in range(2)]
        return np.asarray(np.floor(sizes[0]) - np.floor(sizes[1]))

    return noise
