"""Whether a report fits its experiment."""

from collections.abc import Collection

from ..errors import InputError, shown, suggestion
from ..experiment.limits import MAX_VALUE
from ..experiment.spec import Spec
from ..messages.report import Report
from ..messages.view import FIELDS
from ..statistics.tally import Tally
from .registry import STATISTICS


def check_report(report: Report, spec: Spec, sizes: Collection[int]) -> Report:
    """The report without what only an earlier revision needed, or an error if it does not fit the experiment.

    `sizes` holds each revision's number of arms.
    """
    size = len(report.counts)
    if size not in sizes:
        raise InputError(f"counts has {size} entries, but the experiment has {len(spec.arms)} arms")
    extras = report.extras or {}
    for name, values in (("means", report.means), ("variances", report.variances), *extras.items()):
        if values is not None and len(values) != size:
            raise InputError(f"{shown(name)} has {len(values)} entries, but counts has {size}")
    if extras.keys() != spec.sync.extras.keys():
        raise InputError(f"extras has {shown(list(extras))}, but [sync] extras declares {list(spec.sync.extras)}")
    current = {}
    for name, encoded in (report.statistics or {}).items():
        if name == Tally.name or name not in STATISTICS:
            raise InputError(f"statistics: this server knows no {shown(name)}; is it out of date?")
        if (kind := STATISTICS[name]).needed(spec) and kind.is_current(spec, encoded):
            kind.check(spec, encoded, size)
            current[name] = encoded
    for name in report.fields or ():
        if name not in FIELDS:
            raise InputError(f"fields: unknown field {shown(name)}{suggestion(name, FIELDS)}")
    low, high = spec.reward.bounds
    low, high = low - 1e-9 * (1 + abs(low)), high + 1e-9 * (1 + abs(high))  # a running mean may round past a bound
    if spec.privacy:  # Noise takes a mean anywhere.
        low, high = -MAX_VALUE, MAX_VALUE
    for arm, count, mean in zip(spec.arms, report.counts, report.means, strict=False):
        if count and mean is None:
            raise InputError(f"means: the arm {arm!r} has a count, so its mean cannot be null")
        if count and mean is not None and not low <= mean <= high:
            raise InputError(
                f"means: {mean} for the arm {arm!r} is outside the reward's range, {low:.6g} to {high:.6g}"
            )
    return (
        report
        if len(current) == len(report.statistics or ())
        else report.model_copy(update={"statistics": current or None})
    )
