"""What a run or a simulation found."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

RESULT_FORMAT = 1
"""The version of `result.json`."""
TRACE = np.dtype([("t", np.int64), ("agent", np.int32), ("arm", np.int32), ("reward", float)])
"""One decision; `agent` and `arm` are positions in the spec, and an unobserved reward is NaN."""
FIRST_WINNER = np.dtype([("decisions", float), ("right", bool)])
"""After how many decisions a trial first named a winner (infinity if never), and whether that was the one best arm."""
VERDICT_KEYS = (
    *(
        "outcome",
        "leader",
        "winner",
        "comparisons",
        "beat_control",
        "groups",
        "gain",
        "changes",
        "shares",
        "site_leaders",
    ),
    *("estimates", "intervals", "estimates_note", "delivery", "message", "warnings", "stopping"),
    *("statistics", "metrics", "context"),
)
"""What a verdict takes from the server's status."""


def checkpoints(horizon: int) -> list[int]:
    """The rounds after which curves are sampled: evenly spaced ones, and more of them early on."""
    points = np.concatenate([np.linspace(0, horizon, 101), np.geomspace(1, horizon, 40)])
    return sorted(set(np.rint(points).astype(int).tolist()))


def standard_error(values: Array) -> float | None:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None


@dataclass(frozen=True)
class Result:
    """Arrays have trials on their first axis."""

    spec: Spec
    rounds: list[int]
    """The checkpoints: the last axis of `regrets` and `bytes`."""
    regrets: Array | None
    """Regret so far, (trials, checkpoints); None where the true means are unknown."""
    agent_regrets: Array | None
    """Each agent's final regret, (trials, agents)."""
    decisions: Array
    observations: Array
    """The decisions whose reward was seen: what the AAE-LCB paper would broadcast."""
    syncs: Array
    bytes: Array | None
    """Bytes so far, up then down, (trials, 2, checkpoints); None for a policy that has no wire form."""
    measured: bool
    verdicts: list[dict[str, Any]]
    """Each trial's end; see `VERDICT_KEYS`."""
    true_best: list[str] | None
    """In the last round."""
    first_winners: Array | None = None
    """Of dtype `FIRST_WINNER`; None where nobody looked at the verdict along the way."""
    trace: Array | None = None
    """The first trial's decisions, of dtype `TRACE`, ordered by round and then agent."""

    def document(self) -> dict[str, Any]:
        """The content of `result.json`: numbers are means per trial, and names are the first trial's."""
        up, down = (None, None) if self.bytes is None else map(_mean, self.bytes[..., -1].T)
        verdict = self.verdicts[0]
        return {
            "format": RESULT_FORMAT,
            "experiment": self.spec.name,
            "policy": self.spec.policy_name,
            "objective": self.spec.objective,
            "trials": len(self.decisions),
            "decisions": _mean(self.decisions),
            "observations": _mean(self.observations),
            "true_best": self.true_best and self.true_best[0],
            "regret": None if self.regrets is None else float(self.regrets[:, -1].mean()),
            "regret_se": None if self.regrets is None else standard_error(self.regrets[:, -1]),
            "regret_worst": None if self.regrets is None else float(self.regrets[:, -1].max()),
            "traffic": {"syncs": _mean(self.syncs), "bytes_up": up, "bytes_down": down, "measured": self.measured},
            "arms": self.spec.arms,
            **{key: verdict[key] for key in VERDICT_KEYS},
            "winners": None if self.first_winners is None else _winners(self.first_winners),
        }


def final_regrets(result: Result) -> Array:
    assert result.regrets is not None
    return result.regrets[:, -1]


def over_time(result: Result) -> tuple[list[int], Array]:
    assert result.regrets is not None
    return result.rounds, result.regrets


def _winners(first: Array) -> dict[str, float | None]:
    named, median = np.isfinite(first["decisions"]), float(np.quantile(first["decisions"], 0.5, method="lower"))
    return {
        "right": float(first["right"].mean()),
        "wrong": float((named & ~first["right"]).mean()),
        "decisions": int(median) if median < np.inf else None,
    }


def _mean(values: Array) -> float:
    mean = float(values.mean())
    return int(mean) if mean.is_integer() else mean
