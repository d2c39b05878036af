"""Agents' reports merged into one for each site."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..experiment.spec import Spec
from .report_arrays import ReportArrays

_COMBINE = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


def by_site(spec: Spec, reports: ReportArrays, sites: Array) -> ReportArrays:
    """`sites` numbers each row's site, from 0 and with no gaps. A site's newest report comes first, as among many arms
    it says which pairs the site's evidence keeps."""
    order = np.lexsort((-reports.at, sites))
    parts = [_merged(reports[order[part]], sites[order[part]]) for part in reports.parts()]
    whole, _ = _merged(ReportArrays.joined([each for each, _ in parts]), np.concatenate([s for _, s in parts]))
    starts, extras = np.flatnonzero(np.diff(sites[order], prepend=-1)), {}
    for name, combine in spec.sync.extras.items():
        sizes = np.bincount(sites)[:, None] if combine == "mean" else 1
        extras[name] = _COMBINE[combine].reduceat(reports.extras[name][order], starts) / sizes
    return replace(whole, extras=extras, decisions=np.bincount(sites, reports.decisions), rates=0 * whole.rates)


def _merged(reports: ReportArrays, sites: Array) -> tuple[ReportArrays, Array]:
    """The statistics of rows that are in the order of their sites, merged in pairs until each site has one row."""
    reports = reports.map(lambda values: values.astype(float) if values.dtype.kind == "f" else values)
    while (sites[1:] == sites[:-1]).any():
        kept = (np.arange(len(sites)) - sites.searchsorted(sites)) % 2 == 0
        seconds = np.flatnonzero(~kept)
        for statistic in reports.statistics.values():
            for values, merged in zip(statistic, statistic[seconds - 1].merged(statistic[seconds]), strict=True):
                values[seconds - 1] = merged
        reports, sites = reports[kept], sites[kept]
    return reports, sites
