"""A table of visitors: each row has a context and a label, and the arm that equals the label earns 1."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PrivateAttr

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_ARMS
from fedbandit_protocol.experiment.parsing import Name, check_agent_name, check_name, natural_key
from fedbandit_protocol.experiment.spec import Spec

from ...randomness import Stream
from ...rows import Rows
from ...tables.cells import RowError, folded
from ...tables.file import TableFile
from ..base import Outline, Rewards, SimulatedSource
from .contexts import read_contexts
from .names import Names

_NO_LABEL = "the row has no label"


@dataclass(frozen=True)
class _Labels:
    names: list[str]
    of_rows: Array
    lines: Array
    sites: dict[str, Array]
    """Each site's rows; empty if the table has no sites."""
    remarks: list[tuple[int, str]]
    """What the user should hear, each with its line."""


class LabelTable(TableFile, SimulatedSource):
    label: Name
    site: Name | None = None
    order: Literal["resample", "sequential"] = "resample"

    _labels: _Labels = PrivateAttr()
    _contexts: tuple[Features, Array] | None = PrivateAttr(None)

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        self.locate(folder)
        with self.blamed():
            self._labels = labels = self._read_labels()
        self._contexts, arms = None, sorted(labels.names, key=natural_key)
        sizes = {name: len(rows) for name, rows in labels.sites.items()} or {"": len(labels.of_rows)}
        supply = sizes if self.order == "sequential" else None
        notes = [f"{self.place(line)}: {remark}" for line, remark in labels.remarks[:5]]
        if not labels.sites:
            return Outline(arms=arms, shared=True, supply=supply, notes=notes)
        return Outline(arms=arms, observes=dict.fromkeys(labels.sites, arms), supply=supply, notes=notes)

    def _read_labels(self) -> _Labels:
        if self.site and folded(self.site) == folded(self.label):
            raise InputError("`site` and `label` must name different columns")
        labels, sites = Names("label", MAX_ARMS, check_name), Names("site", MAX_AGENTS, check_agent_name)
        of_rows, site_of_rows, lines = [], [], []
        for batch in self.batches([self.site, self.label] if self.site else [self.label]):
            filled = np.array([[bool(cell.strip()) for cell in cells] for cells in batch.columns], bool)
            batch.refuse(filled.any(0) & ~filled[-1], -1, _NO_LABEL)
            batch = batch.only(filled[-1])
            lines.append(batch.lines)
            of_rows.append(labels.read(batch.columns[-1:], batch.lines))
            site_of_rows.append(sites.read(batch.columns[:1], batch.lines) if self.site else 0 * of_rows[-1])
        if not labels.numbers:
            raise InputError("no row has a label")
        places = np.concatenate(site_of_rows)
        groups = np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1])
        by_site = {name: groups[sites.numbers[name]] for name in sorted(sites.numbers, key=natural_key)}
        remarks = sorted(labels.remarks() + sites.remarks() + labels.totals() + sites.totals())
        return _Labels(list(labels.numbers), np.concatenate(of_rows), np.concatenate(lines), by_site, remarks)

    def _read_contexts(self, features: Features) -> Array:
        """As `Features.coded` gives them. An empty cell is a missing value."""
        if folded(self.label) in map(folded, features.names):
            raise InputError(f"[context] names the label {shown(self.label)}, which would give the answer away")
        lines, contexts = read_contexts(self, features, [*features.names, self.label])
        labelled = np.isin(lines, self._labels.lines)
        for line in lines[~labelled & ~np.isnan(contexts).all(1)].tolist():
            raise RowError(line, _NO_LABEL)
        found: Array = contexts[labelled]
        return found

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        if spec.reward.bounds[0] > 0 or spec.reward.bounds[1] < 1 or spec.reward.goal == "min":
            raise InputError(
                'a label gives the rewards 0 and 1, so [reward] must admit them, with goal = "max"', "label"
            )
        features, labels = Features.of(spec), self._labels
        with self.blamed():
            for name in (name for name in rows.names if labels.sites and name not in labels.sites):
                raise InputError(f"it has no rows for the site {shown(name)}{suggestion(name, labels.sites)}")
            if spec.context and (self._contexts is None or self._contexts[0].categories != features.categories):
                self._contexts = features, self._read_contexts(features)
        contexts = self._contexts[1] if spec.context and self._contexts else None
        return _LabelRewards(labels, contexts, spec, rows, self.order == "sequential")


class _LabelRewards(Rewards):
    """In order, a table with no sites is dealt to the agents in turn. A site that has had all its rows begins again."""

    def __init__(self, labels: _Labels, contexts: Array | None, spec: Spec, rows: Rows, in_order: bool) -> None:
        self._arms = np.array([spec.arm_index.get(name, -1) for name in labels.names])[labels.of_rows]
        self._contexts, self._in_order, everything = contexts, in_order, np.arange(len(self._arms))
        if labels.sites or (in_order and rows.positions is not None and len(everything) >= (rows.fleet or 1)):
            places = zip(rows.names, rows.positions or [0] * len(rows.names), strict=True)
            own = [labels.sites[name] if labels.sites else everything[place :: rows.fleet] for name, place in places]
        else:
            own = [everything]
        self._rows, self._sizes = np.concatenate(own), np.array([len(each) for each in own])
        self._starts, self._shape = self._sizes.cumsum() - self._sizes, rows.shape[:2]
        self._stream = Stream(spec.seed, rows.trials, rows.names, "visitor")
        counts = [np.bincount(self._arms[each] + 1, minlength=len(spec.arms) + 1)[1:] for each in own]
        self.means, self.regret = (np.array(counts) / self._sizes[:, None])[None], np.zeros(self._shape)

    def _visitors(self, step: int) -> Array:
        places = (step - 1) % self._sizes if self._in_order else (self._stream.at(step) * self._sizes).astype(np.intp)
        return np.broadcast_to(self._rows[self._starts + places], self._shape)

    def context(self, step: int) -> Array | None:
        return None if self._contexts is None else self._contexts[self._visitors(step)]

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        assert self.regret is not None
        rewards: Array = (self._arms[self._visitors(step)] == arms) * 1.0
        self.regret += 1 - rewards
        return rewards
