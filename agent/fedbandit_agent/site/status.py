"""What a site says about itself, in `Agent.status` and at the sidecar."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, get_args

import numpy as np

from fedbandit_protocol.arrays import numbers
from fedbandit_protocol.errors import FedbanditError, listed

from ..rewards import Status
from .site import Site

_MANY_UNKNOWN = 20
_SHOWN_VALUES = 5


def status_of(site: Site, sync_error: FedbanditError | None) -> dict[str, Any]:
    error, session = sync_error or site.save_error or (site.log and site.log.error), site.session
    site.close_windows()
    with site.locked() as experiment:
        ledger, (counts, means, _) = experiment.ledger, experiment.learner.tally[0, 0]
        return {
            "experiment": site.setup.experiment,
            "agent": site.setup.name,
            "revision": experiment.spec.revision,
            "arms": list(experiment.spec.arms),
            "counts": numbers(counts),
            "means": numbers(np.where(counts > 0, means, np.nan)),
            "decisions": experiment.decider.decided,
            "pending": sum(ledger.pending),
            "rewards": {status: ledger.counts[status] for status in get_args(Status)},
            "closed": {"silent": ledger.counts["silent"], "early": ledger.counts["early"]},
            "unlisted_categories": {name: _commonest(counts) for name, counts in experiment.decider.unlisted.items()},
            "last_sync": session.last_sync and datetime.fromtimestamp(session.last_sync, UTC).isoformat(),
            "traffic": session.traffic() | {"measured": True},
            "error": None if error is None else str(error),
            "warnings": list(warnings_of(site).values()),
        }


def _commonest(counts: Counter[str | None]) -> dict[str, Any]:
    named = Counter({value: count for value, count in counts.items() if value is not None})
    return {"count": counts.total(), "commonest": dict(named.most_common(_SHOWN_VALUES))}


def warnings_of(site: Site) -> dict[str, str]:
    """The warnings that hold now, by their kind."""
    counts, found = site.experiment.ledger.counts, {}
    if site.log and site.log.dropped:
        found["log"] = f"{site.log.dropped:,} lines of the decision log were dropped, as the disk failed"
    if counts["unknown"] >= max(_MANY_UNKNOWN, counts["accepted"] / 10):
        found["unknown"] = (
            f"{counts['unknown']:,} rewards name no decision of this agent's, and count for nothing. A reward must "
            "reach the agent that decided: if your application has several processes, let them share one sidecar"
        )
    if unknown := site.experiment.decider.unknown_arms.copy():
        names = [name for name, _ in unknown.most_common(_SHOWN_VALUES) if name is not None]
        found["arms"] = (
            f"{unknown.total():,} names in `arms` or `exclude` were left out, as the experiment had no such arm, most "
            f"often {listed(names)}; `fedbandit revise --add-arm` adds one"
        )
    return found
