"""The `[source]` section of a table, and how the table fits an experiment."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import InputError, listed, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Name
from fedbandit_protocol.experiment.spec import Spec

from ...rows import Rows
from ...tables.cells import Batch, RowError, folded
from ...tables.file import TableFile
from ...tables.records import json_batches
from ..base import Outline, Rewards, SimulatedSource
from . import decisions
from .contexts import read_contexts
from .log import EVERYWHERE, Columns, Log, are_hits, read_log
from .rewards import TableRewards, arm_places
from .shares import shares_move

_Names = Annotated[
    list[Name],
    Field(min_length=1, max_length=16),
    BeforeValidator(lambda names: names if isinstance(names, list) else [names]),
]


class Table(TableFile, SimulatedSource):
    site: _Names | None = None
    arm: _Names | None = None
    reward: Name | None = None
    count: Name | None = None
    time: Name | None = None
    time_format: Name | None = None
    probability: Name | None = None
    order: Literal["resample", "sequential"] = "resample"

    _is_decision_log: bool = PrivateAttr(False)
    _log: Log = PrivateAttr()
    _checked: Spec | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.delay is not None and self.order == "sequential":
            raise InputError('`delay` needs rewards that never run out: it does not go with order = "sequential"')
        if self.time and self.order == "sequential":
            raise InputError('`time` draws from the rows of one time, so it does not go with order = "sequential"')
        if self.time_format and not self.time:
            raise InputError("`time_format` needs `time`, the column of times")
        return self

    @property
    def log(self) -> Log:
        """What `prepare` has read."""
        return self._log

    @property
    def is_decision_log(self) -> bool:
        return self._is_decision_log

    def logged_goal(self) -> str | None:
        """That of a decision log's experiment, if its lines say."""
        with self.blamed(), self._text() as file:
            return decisions.goal(file)

    @property
    def _format(self) -> str:
        return "jsonl" if self._is_decision_log else super()._format

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        if self._is_decision_log:
            with self._text() as file:
                yield from json_batches(decisions.outcomes(file, wanted), wanted)
        else:
            yield from super().batches(wanted)

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        self.locate(folder)
        with self.blamed():
            self._is_decision_log = decisions.is_decision_log(self._file)
            log = self._log = read_log(self, self._columns(), self.time_format, site)
        self._checked, sequential = None, self.order == "sequential"
        if EVERYWHERE in log.sites:
            supply = {EVERYWHERE: log.supply(EVERYWHERE)} if sequential else None
            return Outline(arms=list(log.arms), shared=True, supply=supply, notes=self._notes())
        names = sorted(log.arms, key=log.arms.__getitem__)
        sites = [name for name in log.sites if site in (None, name)]
        return Outline(
            arms=list(log.arms),
            observes={name: [names[i] for i in (log.pairs[log.span(name)] % MAX_ARMS).tolist()] for name in sites},
            supply={name: log.supply(name) for name in sites} if sequential else None,
            notes=self._notes(),
        )

    def _columns(self) -> Columns:
        usual = decisions.COLUMNS if self._is_decision_log else {}
        site = self.site or ([usual["site"]] if usual else [])
        arm = self.arm or ([usual["arm"]] if usual else [])
        reward = self.reward or usual.get("reward")
        if not arm or not reward:
            raise InputError(f"under [source], name its column of {'rewards as `reward`' if arm else 'arms as `arm`'}")
        columns = Columns(site, arm, self.time, self.probability or usual.get("probability"), self.count, reward)
        if len({*map(folded, columns.wanted)}) < len(columns.wanted):
            raise InputError("`site`, `arm`, `reward`, `count`, `time` and `probability` must name different columns")
        return columns

    def contexts(self, features: Features, lines: Array) -> Array:
        """Those of the rows on these lines, from the columns that have the features' names."""
        names = [decisions.CONTEXT * self._is_decision_log + name for name in features.names]
        with self.blamed():
            if folded(reward := self._columns().reward) in map(folded, names):
                raise InputError(f"[context] names the reward {shown(reward)}, which would give the answer away")
            all_lines, contexts = read_contexts(self, features, [*names, reward])
        found: Array = contexts[all_lines.searchsorted(lines)]
        return found

    def remarks(self) -> list[str]:
        """What the user should hear about the table itself."""
        log = self._log
        notes = [f"{self.place(line)}: {remark}" for line, remark in log.remarks[:5]]
        if log.skipped:
            rows = f"{log.skipped:,} row{'s' * (log.skipped > 1)}"
            notes.append(
                f"{self.place()}: skipped {rows} with no reward, the first at {self.line_name(log.first_skipped)}"
            )
        if log.first_not_hits:
            notes.append(
                f"{self.place(log.first_not_hits)}: the reward is not a number of successes within the row's count. "
                "So every row stands for equal rewards, and the spread within rows is lost"
            )
        if log.probabilities is None and shares_move(log):
            notes.append(
                f"{self.place()}: the arms' shares move over time, so the table's means may mislead. If a policy "
                "chose the arms, name the column of its logged probabilities as `probability` under [source]"
            )
        return notes

    def _notes(self) -> list[str]:
        """Those remarks, and what is to be said about pulling from it."""
        log, notes = self._log, self.remarks()
        if log.probabilities is not None and self.order == "sequential" and np.ptp(log.probabilities):
            notes.append(
                f'{self.place()}: order = "sequential" takes each row once, whatever its probability, so the '
                "estimates may mislead. Resampling and `fedbandit evaluate` weight the rows"
            )
        if log.periods is not None and (lacking := self._times_lacking(log.periods)):
            notes.append(
                f"{self.place()}: in {lacking:,} of {len(log.pairs) * log.period_count:,} cases, a site and arm have "
                "no row at some time. A pull then draws from their latest earlier time, or else from their first"
            )
        return notes

    def _times_lacking(self, periods: Array) -> int:
        new = np.diff(periods, prepend=-1) != 0
        new[self._log.edges[:-1]] = True
        return len(self._log.pairs) * self._log.period_count - int(new.sum())

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        if self.time and spec.horizon is None:
            raise InputError("source.time spreads the horizon over the table's times, so it needs `horizon`", "time")
        with self.blamed():
            for name in rows.names if EVERYWHERE not in self._log.sites else ():
                if name not in self._log.sites:
                    raise InputError(f"it has no rewards for the site {shown(name)}{suggestion(name, self._log.sites)}")
            if spec is not self._checked:
                self.check_rewards(spec)
                self._checked = spec
            rewards = TableRewards(self._log, spec, rows, self.order == "sequential")
            lacking = (rewards.sizes == 0) & (rows.observes & rows.allowed).any(0)
            if self.order == "resample" and lacking.any():
                agent = int(lacking.any(1).argmax())
                arms = listed([spec.arms[i] for i in np.flatnonzero(lacking[agent])])
                raise InputError(
                    f"the site {shown(rows.names[agent])} has no rewards for the arm {arms}; "
                    "leave that out of the agent's `observes`"
                )
        return rewards

    def used_pairs(self, spec: Spec) -> Array:
        """A mask of the log's pairs whose site and arm are the experiment's."""
        log = self._log
        used: Array = arm_places(log, spec)[log.pairs % MAX_ARMS] >= 0
        if spec.agents and EVERYWHERE not in log.sites:
            used &= np.isin(log.pairs // MAX_ARMS, [log.sites.get(agent.name, -1) for agent in spec.agents])
        return used

    def check_rewards(self, spec: Spec) -> None:
        """Refuse the first row, among the experiment's sites and arms, that `[reward]` does not admit."""
        for arm in self._log.arms.keys() & spec.arm_index.keys():
            if line := self._log.line_of_totals(arm):
                raise RowError(line, f"{shown(arm)} is the total of the other rows; remove it, or list the true `arms`")
        log, (low, high), means = self._log, spec.reward.bounds, self._log.row_means
        if spec.reward.kind == "binary":
            refused = (means != 0) & (means != 1) if log.counts is None else ~are_hits(log.rewards, log.counts)
        else:
            refused = ((means < low) | (means > high)) & (not spec.reward.clip)
        refused &= np.repeat(self.used_pairs(spec), np.diff(log.edges))
        if not refused.any():
            return
        row = np.flatnonzero(refused)[log.lines[refused].argmin()]
        if log.counts is not None and spec.reward.kind == "binary":
            raise RowError(
                int(log.lines[row]),
                f"{shown(self.reward)} is {log.rewards[row]:,.15g}, but the sum of binary rewards is a whole number "
                f"from 0 to their count, and {shown(self.count)} is {log.counts[row]:,.0f}",
            )
        try:
            spec.reward.admit(float(means[row]))
        except InputError as error:
            raise RowError(int(log.lines[row]), str(error)) from None
