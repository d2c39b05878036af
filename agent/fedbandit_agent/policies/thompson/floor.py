"""`floor = "auto"`: a large, even share for the arms that the verdict has not ruled out.

A verdict needs about the same number of rewards from a trailing arm however slowly they come. So a low floor would
save little regret and cost much time, and a lasting one would go on costing once the answer is known.
"""

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms
from fedbandit_protocol.messages.view import CONTENDING

from ...situation import Situation
from .beliefs import all_sites_counts

_SHARE = 0.7
_RULED_OUT = 5.0
"""In errors behind the site's favourite. An arm that is down here need only be behind."""
_FOR_A_VERDICT = 200
"""Unless it is down, it is not ruled out before all sites have so many of its rewards. No verdict takes much fewer."""
_SHARE_ONCE_RULED_OUT = 0.02
"""It lets the verdict, which compares arms within the same decisions, come to know what the site does."""


def ending_floor(s: Situation, centres: Array, errors: Array, known: Array, down: Array) -> Array | float:
    """Each arm's least probability. A winner keeps that of one of two contenders. That changes nothing while the site
    favours it, and once the site favours another, it is what lets the verdict compare the two."""
    if not s.spec.floor_ends or CONTENDING not in s.view.fields:
        return 0.0
    contending = (s.view[CONTENDING] > 0) & s.allowed & s.observes
    favourite = np.where(known & s.allowed, centres, -np.inf).argmax(-1, keepdims=True)
    top, top_error = (np.take_along_axis(values, favourite, -1) for values in (centres, errors))
    ruled_out = known & (top - centres > ~down * _RULED_OUT * np.hypot(errors, top_error))
    ruled_out &= down | (all_sites_counts(s) >= _FOR_A_VERDICT)
    shares = np.where(ruled_out, _SHARE_ONCE_RULED_OUT, _SHARE) / np.maximum(over_arms(contending * 1.0), 2.0)
    return np.asarray(contending * np.maximum(shares, _SHARE_ONCE_RULED_OUT))
