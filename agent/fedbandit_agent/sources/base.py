"""What a source is: the `[source]` section's settings, and the rewards that an agent pulls from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import Model
from fedbandit_protocol.experiment.spec import Spec

from ..rows import Rows


@dataclass(frozen=True)
class Outline:
    """What a source can tell about its experiment, for the keys that the file leaves out."""

    arms: list[str] | None = None
    observes: dict[str, list[str]] | None = None
    """Each site, in natural order, with the arms that it has rewards for."""
    shared: bool = False
    """Whether it has no sites, so that any agents, by default one, draw from the same rewards."""
    supply: dict[str, int] | None = None
    """How many rewards each site has, if they run out. Shared ones have one entry."""
    notes: list[str] = field(default_factory=list)
    """What the user should hear, such as how many rows were skipped."""

    def rounds_for_one_pass(self, spec: Spec) -> int:
        supply, agents = self.supply or {}, spec.agents or []
        if self.shared:
            supply = dict.fromkeys((agent.name for agent in agents), -(-sum(supply.values()) // len(agents)))
        return max(1, *(supply.get(agent.name, 0) * agent.gap for agent in agents))


class Rewards(ABC):
    """A source opened for some rows. It can be pickled before its first pull."""

    means: Array | None = None
    """The true means, broadcasting to (trials, agents, arms), NaN for a pair without one; None if unknown."""
    change_rounds: Sequence[int] = ()
    """The rounds from which other true means hold, in order."""
    supply: Array | None = None
    """How many rewards each (1, agents, arms) pair has, if they run out."""
    mean_delay: float | None = None
    """The seconds that a reward takes to arrive, on average; None if it counts at once."""
    pulls_many = False
    """Whether `pull` also takes a range of steps, with the arms of each on a first axis."""
    regret: Array | None = None
    """Each row's so far, where the best arm depends on the visitor and so `means` cannot tell."""

    @abstractmethod
    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        """Each row's reward for its arm, as `[reward]` admits it, or NaN for none; both are (trials, agents).

        `step` numbers the pull for seeded random numbers. Where there is a `supply`, `taken` holds how much of it each
        row's arm has had before. A source keeps no position of its own, so a restarted agent carries on exactly.
        """

    def context(self, step: int) -> Array | None:
        """The visitor whom each row's pull is for, as `Situation.context` has it; None if the source has none."""
        return None

    def metrics(self, arms: Array, step: int) -> Array | None:
        """The metrics' values of each row's pull, (trials, agents, metrics); None if the source has none."""
        return None

    def go_to(self, round: int) -> None:  # noqa: B027 (most sources never change)
        """Make `means`, and the pulls from now on, those of that round."""

    def pause(self) -> float:
        """Seconds until the next pull is due. `pull` sleeps through them, unless its caller has."""
        return 0.0

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        """Release what pulling has opened."""


class Source(Model):
    acts: ClassVar[bool] = False
    """Whether a pull does something in the world. Such a source cannot be simulated, and is opened for one row."""

    kind: str

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        """Read what the settings point to, relative to the experiment file's folder. Called once, before `open`.

        With `site`, only that agent will pull.
        """
        return Outline()

    @abstractmethod
    def open(self, spec: Spec, rows: Rows) -> Rewards:
        """The rewards of these rows; an `InputError` if the source does not fit the experiment."""


class SimulatedSource(Source):
    """A source whose rewards are made up or replayed, and so can be made to arrive late."""

    delay: float | None = Field(None, ge=0, le=1e9)

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        if self.delay is not None and spec.sync.mode != "live":
            raise InputError(
                'source.delay makes rewards late as a live agent has them, so it needs sync.mode = "live"', "delay"
            )
        rewards = self.rewards(spec, rows)
        rewards.mean_delay = self.delay
        return rewards

    @abstractmethod
    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        """As `open`."""
