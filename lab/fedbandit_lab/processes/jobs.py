"""What the launcher and its agent processes tell each other."""

from dataclasses import dataclass, field
from pathlib import Path

from fedbandit_agent.learning.local_experiment import SiteOptions
from fedbandit_agent.sources import Rewards
from fedbandit_protocol.arrays import Array

JOINED = -1


@dataclass(frozen=True)
class RunServer:
    """The server of a run, and how to speak to it."""

    url: str
    token: str | None = field(default=None, repr=False)
    ca: Path | None = None
    plain: bool = False


@dataclass(frozen=True)
class Job:
    server: RunServer
    experiment: str
    name: str
    options: SiteOptions
    rewards: Rewards
    one_pass: bool
    supply: float | None
    """All agents' rewards together, if they run out."""
    costs: Array
    """The regret of one pull of each arm."""
    rounds: list[int]
    """The checkpoints."""
    pace: float
    """The fewest seconds that a pull takes, on average."""
    trace: bool
    logs_warnings: bool
    """Whether this is the one agent that passes on warnings, which all of them would give."""


@dataclass(frozen=True)
class AgentResult:
    last_round: int
    curve: Array
    """Regret, bytes up and bytes down at each checkpoint."""
    trace: Array
    """Round, arm and reward of each decision."""
    decisions: int
    observations: float
    syncs: int
