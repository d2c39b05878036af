"""Turning an agent's tally into a report."""

from collections.abc import Mapping

import numpy as np

from fedbandit_protocol.arrays import Array, numbers
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.statistics.tally import Tally

from ..policies import Policy


def sends_variances(spec: Spec, policy: Policy) -> bool:
    """Variances leave a site only where they tell the server something that `[reward]` does not."""
    return spec.reward.kind == "real" and (spec.reward.sigma is None or policy.needs_variances)


def make_report(
    spec: Spec, policy: Policy, seq: int, tally: Tally, decisions: float, extras: Mapping[str, Array]
) -> Report:
    """The report of one row, whose arrays may have leading axes of length 1."""
    return Report.model_construct(
        seq=seq,
        counts=numbers(tally.counts.ravel()),
        means=numbers(np.where(tally.counts > 0, tally.means, np.nan).ravel()),
        variances=numbers(np.maximum(tally.variances, 0).ravel()) if sends_variances(spec, policy) else None,
        decisions=float(decisions),
        extras={name: numbers(values.ravel()) for name, values in extras.items()} or None,
        fields=list(policy.view_fields),
        id=None,  # defaults are slow to look up
        writer=None,
        replaces=None,
    )
