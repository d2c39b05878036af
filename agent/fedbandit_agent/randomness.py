"""Random numbers that depend only on seed, trial, agent, purpose and pull, so batching or a restart changes nothing.

Each row has a key, and its n-th number is SplitMix64's output for the state key + n·γ.
"""

import hashlib
from collections.abc import Sequence
from copy import copy

import numpy as np

from fedbandit_protocol.arrays import Array

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_CELLS = 16_384


def _mixed(z: Array) -> Array:
    """Scrambles the array in place."""
    z ^= z >> 30
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> 27
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> 31
    return z


class Stream:
    """One sequence of random numbers for each of trials x agents rows. `at` gives uniform or `normal` ones."""

    def __init__(self, seed: int, trials: Sequence[int], agents: Sequence[str], purpose: str, normal: bool = False):
        digests = (hashlib.blake2b(f"{seed}\0{purpose}\0{name}".encode(), digest_size=8).digest() for name in agents)
        names = np.frombuffer(b"".join(digests), dtype="<u8")
        self._keys = _mixed(names[:, None] + _mixed(np.array(trials, dtype=np.uint64) * _GAMMA))
        self._block_length = max(1, min(256, _BLOCK_CELLS // self._keys.size))
        self._block_start = 0
        self._block, self._normal = np.empty((0, 0, 0)), normal

    def uniforms(self, pulls: Array) -> Array:
        """Numbers in [0, 1), shaped (trials, agents, pulls)."""
        states = self._keys + pulls.astype(np.int64).view(np.uint64)[:, None, None] * _GAMMA
        return ((_mixed(states) >> 11).view(np.int64) * 2.0**-53).T

    def each(self, pulls: Array) -> Array:
        """As `uniforms`, for pulls that differ between rows and so are shaped (trials, agents, pulls)."""
        return (_mixed(self._keys.T[..., None] + pulls.view(np.uint64) * _GAMMA) >> 11).view(np.int64) * 2.0**-53

    def normals(self, pulls: Array) -> Array:
        """Standard normal numbers, shaped (trials, agents, pulls), by the Box-Muller transform."""
        radius: Array = np.sqrt(-2 * np.log(1 - self.uniforms(2 * pulls)))
        # The angle is in single precision, whose cosine NumPy takes ten times as fast.
        radius *= np.cos((2 * np.pi * self.uniforms(2 * pulls + 1)).astype(np.float32))
        return radius

    def at(self, pulls: int | range) -> Array:
        """Each row's number for one pull, (trials, agents); or for several, on a first axis.

        Pulls mostly come in order, so it makes a block of numbers ahead.
        """
        if not isinstance(pulls, range):
            numbers: Array = self.at(range(pulls, pulls + 1))[0]
            return numbers
        if pulls.step > 1 and len(pulls) > 1:
            return self._made(pulls)
        start = pulls.start - self._block_start
        if start < 0 or start + len(pulls) > len(self._block):
            self._block_start, start = pulls.start, 0
            self._block = self._made(range(pulls.start, pulls.start + max(len(pulls), self._block_length)))
        return self._block[start : start + len(pulls)]

    def _made(self, pulls: range) -> Array:
        make, size = self.normals if self._normal else self.uniforms, 2 * self._block_length  # to stay in the cache
        numbers = np.arange(pulls.start, pulls.stop, pulls.step)
        return np.concatenate([make(numbers[i : i + size]).T for i in range(0, len(pulls), size)]).swapaxes(1, 2)

    def of_rows(self, marked: Array) -> "Stream":
        """The stream of the marked rows alone, each as a trial with one agent."""
        part = copy(self)
        part._keys, part._block = self._keys.T[marked][None], self._block[:0]
        return part
