"""What the sources that act have in common: one row, a pace, and a stated worth for failure."""

import logging
import time
from abc import abstractmethod

import numpy as np
from pydantic import Field

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.parsing import Value
from fedbandit_protocol.experiment.spec import Spec

from .base import Rewards, Source

log = logging.getLogger("fedbandit")


class ActingSource(Source):
    acts = True

    pace: float = Field(0.0, ge=0, le=86_400)
    """The fewest seconds from the start of one pull to the start of the next."""
    failure: Value | None = None
    """The reward of a pull that fails."""


class ActingRewards(Rewards):
    """Without a `failure` reward, a pull that fails stops the agent."""

    def __init__(self, spec: Spec, pace: float, failure: float | None) -> None:
        self._arms, self._rules, self._pace = spec.arms, spec.reward, pace
        try:
            self._failure = None if failure is None else spec.reward.admit(failure)
        except InputError as error:
            raise InputError(f"a failed pull is worth {failure:g}, but {error}", "failure") from None
        self._due = -np.inf
        self._failing: set[str] = set()

    @abstractmethod
    def act(self, arm: str) -> float | None:
        """Do it, and give the reward or None. A `FedbanditError` says that it failed."""

    def pause(self) -> float:
        return max(0.0, self._due - time.monotonic())

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        arm = self._arms[arms.item()]
        time.sleep(self.pause())
        self._due = time.monotonic() + self._pace
        try:
            value = self.act(arm)
            reward = np.nan if value is None else self._rules.admit(value)
        except FedbanditError as error:
            if self._failure is None:
                raise FedbanditError(f"pulling the arm {arm!r} failed: {error}; see [source] failure") from error
            if arm not in self._failing:
                log.warning("pulling the arm %r failed, which counts as %g: %s", arm, self._failure, error)
            self._failing.add(arm)
            return np.full((1, 1), self._failure)
        self._failing.discard(arm)
        return np.full((1, 1), reward)
