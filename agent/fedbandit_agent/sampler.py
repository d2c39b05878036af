"""The one sampler, which turns a policy's weights and a uniform number into an arm."""

import numpy as np

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.tally import Array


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
        raise FedbanditError("the policy gave no allowed arm any probability")
    return table


def sample(table: Array, uniform: Array) -> Array:
    """Each row's first arm whose running total exceeds `uniform` times the whole."""
    mark = (uniform * table[..., -1]).astype(table.dtype)
    arms: Array = (table <= mark[..., None]).sum(-1, dtype=np.int16).astype(np.intp)
    return arms
