"""Simulated rewards that are far from normal: log-normal ones, and orders."""

import numpy as np

from fedbandit_agent.randomness import Stream
from fedbandit_agent.sources.synthetic import Gaussian, GaussianRewards


class HeavyTailed(Gaussian):
    """Log-normal rewards: the exponential of a gaussian source's."""

    def rewards(self, spec, rows):
        return _LogNormalRewards(spec, rows, self.stated(spec, rows), 0.0, self.noise)


class _LogNormalRewards(GaussianRewards):
    def _centres_and_means(self, stated):
        return stated, np.exp(stated + self._noise**2 / 2)

    def pull(self, arms, step, counts):
        return np.exp(super().pull(arms, step, counts))


class Orders(Gaussian):
    """An arm earns its price, or else nothing. `means` are what it earns on average."""

    prices: list[float]
    spread_of_prices: float = 0.0

    def rewards(self, spec, rows):
        rewards = _OrdersRewards(spec, rows, self.stated(spec, rows), 0.0, 1.0)
        rewards.prices, rewards.spread_of_prices = np.array(self.prices), self.spread_of_prices
        rewards.luck = Stream(spec.seed, rows.trials, rows.names, "buys")
        rewards.chances = np.array(self.means[0]) / self.prices
        return rewards


class _OrdersRewards(GaussianRewards):
    def pull(self, arms, step, counts):
        noise = super().pull(arms, step, counts) - (self.chances * self.prices)[arms]
        return (self.luck.at(step) < self.chances[arms]) * self.prices[arms] * (1 + self.spread_of_prices * noise)


def orders(chances, prices, **keys):
    return Orders(kind="gaussian", means=np.multiply(chances, prices).tolist(), prices=prices, **keys)
