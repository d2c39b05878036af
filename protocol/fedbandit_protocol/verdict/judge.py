"""The verdict on one experiment, as the status and `result.json` give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import NO_ARM, Array, numbers
from ..context.figures import context_figures
from .advice import SAFE_TO_STOP, Advice, Outcome, Stopping, stopping
from .comparisons import Comparer, Difference
from .delivery import delivery_document
from .estimates import estimates
from .failures import Failing, failing_masks
from .lift import comparison_documents
from .metrics import metric_documents
from .recent import RecentEstimates
from .standing import Standing, beat_control, best_among, well_known
from .trouble import Trouble
from .warnings import warnings_of
from .wording import Wording

_LEAST_TO_LEAD = 10
"""With fewer rewards there, no arm is called a site's best."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """Its fields are plain data, with None for a number that is not known."""

    outcome: Outcome
    leader: str | None
    winner: str | None
    comparisons: list[dict[str, Any]]
    """Each other arm in play against the control, or else against the leader."""
    beat_control: list[str]
    """The arms that are surely better than the control, whether or not one has won."""
    gain: dict[str, float | None] | None
    changes: int
    """How often a winner has been overturned."""
    site_leaders: dict[str, str] | None
    """Under `personal`, each site's best arm."""
    estimates: list[float | None]
    """What each arm would have earned per decision, had it been served to all."""
    intervals: list[list[float | None]]
    """Those of the estimates."""
    estimates_note: str | None
    """Why they differ from the plain means, where that shows."""
    delivery: dict[str, Any]
    message: str
    """The verdict in plain words."""
    warnings: list[str]
    stopping: dict[str, str]
    """Whether it is safe to stop: the fields of `Stopping`."""
    commands: list[str]
    """Those in the message and the warnings."""
    metrics: dict[str, dict[str, Any]] | None
    context: dict[str, Any] | None

    def document(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}


def judge(
    comparer: Comparer,
    found: Standing,
    sites: Sequence[str],
    absent: int = 0,
    first_decision_at: float | None = None,
    recent: RecentEstimates | None = None,
    trouble: Trouble | None = None,
) -> Verdict:
    """`sites` names the reports' rows, and `absent` counts the sites whose agents are all overdue.
    `first_decision_at` is a time by which the first decision had been made."""
    spec, trouble = comparer.spec, trouble or Trouble(comparer)
    leader = None if found.leader == NO_ARM or not found.comparable else spec.arms[found.leader]
    estimated, better = estimates(comparer, found.leader), [spec.arms[arm] for arm in beat_control(comparer)]
    comparisons = comparison_documents(comparer, found.leader, estimated)
    gain, changed = comparer.gain(), comparer.restarts.overturned != NO_ARM
    site_leaders = _site_leaders(comparer, sites, trouble.failing) if spec.objective == "personal" else None
    advice, visitors = Advice(spec), context_figures(spec, comparer.view, comparer.eligible)
    outcome: Outcome = "winner" if found.won else "tie" if found.tied else "changed" if changed else "running"
    warnings_advice, metrics = Advice(spec), metric_documents(comparer, found.leader)
    warnings = [*trouble.warnings(warnings_advice), *warnings_of(comparer, found, sites, warnings_advice, recent)]
    if trouble.has_no_sound_arm:
        stop, message = Stopping("bad", "Every arm in play is failing"), trouble.no_sound_arm(advice)
    else:
        beating = [each for each in comparisons if each["arm"] in better]
        wording = Wording(comparer, found, sites, advice, beating, metrics)
        stop = stopping(comparer, outcome, leader, visitors, bool(warnings), absent, wording.can_ship)
        message = wording.message(site_leaders, first_decision_at, stop == SAFE_TO_STOP)
    values, low, high = map(numbers, estimated)
    return Verdict(
        outcome=outcome,
        leader=leader,
        winner=leader if found.won else None,
        comparisons=comparisons,
        beat_control=better,
        gain=None if gain is None or np.isnan(gain.value) else dict(zip(gain._fields, _row(*gain), strict=True)),
        changes=int(comparer.restarts.number),
        site_leaders=site_leaders,
        estimates=values,
        intervals=[list(pair) for pair in zip(low, high, strict=True)],
        estimates_note=_estimates_note(comparer, estimated),
        delivery=delivery_document(comparer),
        message=message,
        warnings=warnings,
        stopping=stop._asdict(),
        commands=list(dict.fromkeys([*advice.commands, *warnings_advice.commands])),
        metrics=metrics or None,
        context=visitors,
    )


def _estimates_note(comparer: Comparer, estimated: Difference) -> str | None:
    spec, plain = comparer.spec, comparer.view["pooled_means"].clip(*comparer.spec.reward.bounds)
    apart = np.nan_to_num(np.abs(estimated.value - plain) * spec.in_play)
    if spec.reward.text(estimated.value[arm := int(apart.argmax())]) == spec.reward.text(plain[arm]) or not apart[arm]:
        return None
    return (
        f"An estimate is what its arm would have earned from all visitors. The plain mean of {spec.arms[arm]!r} is "
        f"{spec.reward.text(plain[arm])}, but that also depends on when, where and to whom it was served."
    )


def _site_leaders(comparer: Comparer, sites: Sequence[str], failing: Failing) -> dict[str, str]:
    spec, (counts, means, _) = comparer.spec, comparer.reports.tally
    sound = spec.in_play & comparer.permitted & ~failing_masks(spec, sites, failing)[0]
    best = best_among(spec, means, well_known(spec, counts, means, sound) & (counts >= _LEAST_TO_LEAD))
    return {site: spec.arms[arm] for site, arm in zip(sites, best.tolist(), strict=True) if arm != NO_ARM}


def _row(*values: Array) -> list[Any]:
    return numbers(np.array(values))
