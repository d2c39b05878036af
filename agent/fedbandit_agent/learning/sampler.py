"""The one sampler, which turns a policy's weights and a uniform number into an arm."""

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError

_NO_CHOICE = "the policy gave no allowed arm any probability"


def draw(weights: Array, uniform: Array) -> Array:
    """`sample` of `cumulative`, for weights that are used once: a mask along memory needs no running totals."""
    if weights.dtype != bool or not weights.flags.c_contiguous:
        return sample(cumulative(weights), uniform)
    marked, arms = weights.ravel().nonzero()[0], weights.shape[-1]
    if uniform.size == 1 and len(marked):
        place = int(uniform.item() * len(marked))
        return marked[place : place + 1].reshape(uniform.shape)
    edges = marked.searchsorted(np.arange(0, weights.size + 1, arms))
    sizes = edges[1:] - edges[:-1]
    if not sizes.all():
        raise FedbanditError(_NO_CHOICE)
    chosen: Array = marked[edges[:-1] + (uniform.ravel() * sizes).astype(np.intp)] % arms
    return chosen.reshape(uniform.shape)


def cumulative(weights: Array) -> Array:
    """The running totals of the weights along the arms."""
    if weights.dtype == bool:
        table = weights.astype(np.int16)
    else:
        table = weights.astype(float)
        if not (table.min() >= 0 and table.max() < np.inf):
            raise FedbanditError("the policy gave a probability that is negative, infinite or NaN")
    if table.flags.c_contiguous:
        table.cumsum(-1, out=table)
    else:  # The same sums in the same order, but along memory.
        for arm in range(1, table.shape[-1]):
            table[..., arm] += table[..., arm - 1]
    if not table[..., -1].all():
        raise FedbanditError(_NO_CHOICE)
    return table


def sample(table: Array, uniform: Array) -> Array:
    """Each row's first arm whose running total exceeds `uniform` times the whole."""
    mark = (uniform * table[..., -1]).astype(table.dtype)
    arms: Array = (table <= mark[..., None]).sum(-1, dtype=np.int16).astype(np.intp)
    return arms
