"""The rows that policies are judged on: a table's, or a decision log's, each with its logged probability."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedbandit_agent.config.site_file import SiteFile, blaming
from fedbandit_agent.sources.table.log import EVERYWHERE, Log
from fedbandit_agent.sources.table.rewards import arm_places, counts_hits
from fedbandit_agent.sources.table.source import Table
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

_ROUNDING = 0.011
"""How far from 1 the probabilities of a fixed split may add up, as 0.33 three times does."""


@dataclass(frozen=True)
class Logged:
    """The arrays have an entry for each row of the table, grouped by site and arm."""

    spec: Spec
    sites: list[str]
    site: Array
    arm: Array
    """The place in the spec; -1 for an arm that it leaves out, to which every policy gives no chance."""
    rewards: Array
    """The mean of the row's `counts` rewards."""
    counts: Array
    are_hits: bool
    """Whether all single rewards are 0 or 1."""
    probabilities: Array
    are_stated: bool
    """Whether the table has them. If not, they are the arms' shares."""
    is_fixed_split: bool
    """Whether every arm is known to have had a chance on every row, and none a smaller one than the log shows."""
    periods: Array | None
    lines: Array
    arm_count: int
    """The table's arms, with those that the spec leaves out."""
    notes: list[str]
    contexts: Array | None = None
    """As `Features.coded` gives them, where the spec has `[context]`."""
    knows_goal: bool = True
    """False for an older decision log with no experiment around it."""

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def bounds(self) -> tuple[float, float] | None:
        """What single rewards lie between: as `[reward]` says, or else as in the log. None if the log cannot tell."""
        low, high = self.spec.reward.min, self.spec.reward.max
        if self.are_hits:
            return 0.0, 1.0
        if (low is None or high is None) and self.counts.max() > 1:
            return None
        low, high = (
            float(self.rewards.min()) if low is None else low,
            float(self.rewards.max()) if high is None else high,
        )
        return (low, high) if low < high else None


def read_logged(file: SiteFile) -> Logged:
    """The file's table; or, where it has no source, its `decision_log`."""
    table = file.source or (file.site.decision_log and Table(kind="table", path=file.site.decision_log))
    if not isinstance(table, Table):
        raise InputError(
            f'{file.path}: there is no log to evaluate; it needs a [source] of kind "table" with `arm` and `reward`, '
            "or else no [source] and the `decision_log` of an agent that serves an application"
        )
    outline = table.prepare(file.path.parent)
    log = table.log
    keys, goal = {"arms": outline.arms, "agents": list(outline.observes or ["0"])} | file.keys, None
    if table.is_decision_log and isinstance(reward := keys.get("reward", {}), dict) and (goal := table.logged_goal()):
        keys["reward"] = {"goal": goal} | reward
    with blaming(file.path, file.text):
        spec = parse(Spec, keys)
    with table.blamed():
        table.check_rewards(spec)
        names = {agent.name for agent in spec.agents or []}
        sites = [site for site in log.sites if site in names or site == EVERYWHERE]
        if not table.used_pairs(spec).any():
            raise InputError("it has no row of the experiment's `agents` and `arms`")
    logged = _logged(log, spec, sites, table.remarks())
    if table.is_decision_log and not (goal or {"arms", "reward"} & file.keys.keys()):
        logged = replace(logged, knows_goal=False)
    return replace(logged, contexts=table.contexts(Features.of(spec), logged.lines)) if spec.context else logged


def _logged(log: Log, spec: Spec, sites: list[str], notes: list[str]) -> Logged:
    places = np.full(len(log.sites), -1)
    places[[log.sites[site] for site in sites]] = range(len(sites))
    pair = np.repeat(np.arange(len(log.pairs)), np.diff(log.edges))
    kept = places[log.pairs // MAX_ARMS][pair] >= 0
    pair, periods = pair[kept], None if log.periods is None else log.periods[kept]
    site, own_arm = places[log.pairs // MAX_ARMS][pair], (log.pairs % MAX_ARMS)[pair]
    arm, rewards = arm_places(log, spec)[own_arm], log.row_means[kept].clip(*spec.reward.bounds)
    counts = np.ones(len(pair)) if log.counts is None else log.counts[kept]
    if log.probabilities is None:
        by_time = periods is not None and 2 * len(np.unique(pair * log.period_count + periods)) > (
            len(np.unique(pair)) * log.period_count
        )
        strata = site * log.period_count + periods if by_time else site
        probabilities, complete = _shares(strata, own_arm, counts)
        where = " at each site" * (len(sites) > 1) + (" and time" if len(sites) > 1 else " at each time") * by_time
        notes.append(
            f"the table names no `probability`, so its arms are taken as chosen at random, by their shares{where}"
        )
    else:
        probabilities = log.probabilities[kept]
        complete = _is_fixed_split(pair, site, own_arm, probabilities)
    hits = counts_hits(log, spec) if log.counts is not None else bool(np.isin(rewards, (0, 1)).all())
    stated = log.probabilities is not None
    return Logged(
        spec,
        sites,
        site,
        arm,
        rewards,
        counts,
        hits,
        probabilities,
        stated,
        complete,
        periods,
        log.lines[kept],
        len(log.arms),
        notes,
    )


def _shares(strata: Array, arms: Array, counts: Array) -> tuple[Array, bool]:
    """Each row's arm's share of its stratum, and whether every stratum has every arm."""
    distinct, stratum = np.unique(strata, return_inverse=True)
    cells, cell = np.unique(stratum * MAX_ARMS + arms, return_inverse=True)
    shares = np.bincount(cell, counts)[cell] / np.bincount(stratum, counts)[stratum]
    return shares, len(cells) == len(distinct) * len(np.unique(arms))


def _is_fixed_split(pair: Array, site: Array, arms: Array, probabilities: Array) -> bool:
    """Whether each site has one probability for each arm throughout, and these add up to 1."""
    _, firsts, which = np.unique(pair, return_index=True, return_inverse=True)
    totals = np.bincount(site[firsts], probabilities[firsts])
    steady = np.allclose(probabilities, probabilities[firsts][which], rtol=1e-6, atol=0)
    return bool(steady and len(firsts) == len(totals) * len(np.unique(arms)) and (abs(totals - 1) < _ROUNDING).all())
