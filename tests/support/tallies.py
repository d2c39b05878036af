import numpy as np

from fedbandit_protocol.statistics.tally import Tally


def tally_of(arms, rewards, size):
    """The tally of a list of rewards, worked out directly."""
    counts = np.bincount(arms, minlength=size).astype(float)
    means = np.bincount(arms, rewards, size) / np.maximum(counts, 1)
    return Tally(counts, means, np.bincount(arms, (rewards - means[arms]) ** 2, size) / np.maximum(counts, 1))
