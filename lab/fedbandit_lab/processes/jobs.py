"""What the launcher and its agent processes tell each other."""

from dataclasses import dataclass, field
from pathlib import Path

from fedbandit_agent.policies import Policy
from fedbandit_agent.sources import Rewards
from fedbandit_protocol.arrays import Array

JOINED = -1


@dataclass(frozen=True)
class Job:
    server: str
    token: str | None = field(repr=False)
    ca: Path | None
    plain: bool
    experiment: str
    name: str
    arms: int
    own_policy: type[Policy] | None
    min_batch: int
    rewards: Rewards
    one_pass: bool
    supply: float | None
    """All agents' rewards together, if they run out."""
    costs: Array
    """The regret of one pull of each arm."""
    rounds: list[int]
    """The checkpoints."""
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
