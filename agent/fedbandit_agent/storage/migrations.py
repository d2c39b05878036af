"""The content of a state file of an earlier format, in today's. `State` rewrites the file with it, once."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.old_documents import current_report, current_spec
from fedbandit_protocol.privacy import most_releases
from fedbandit_protocol.statistics.levels import Levels
from fedbandit_protocol.statistics.tally import Tally

from ..context.batches import VisitorBatches
from ..learning.outcome import NO_CHANCES
from .arrays import packed, unpacked

Facts = dict[str, Any]


def migrated(version: int, facts: Facts, entries: Iterable[list[Any]]) -> tuple[Facts, list[Any] | None]:
    """The facts, and one journal entry that takes the place of all the old ones."""
    facts = _facts_of_format_3(_facts_of_format_2(facts) if version == 1 else facts)
    if "ledger" not in facts:
        return facts, None
    spec = parse_reply(Spec, facts["briefing"]["spec"])
    counted_at_once = bool(spec.privacy) and spec.reward.default is None and spec.reward.combine != "sum"
    return facts, _entry_of_format_3(entries, facts["ledger"][1], counted_at_once)


def _facts_of_format_2(old: Facts) -> Facts:
    """Format 1 kept the tally, and as `base` the part of it that was not the site's own unreported news."""

    def tally_of(data: bytes) -> Tally:
        return Tally(*np.frombuffer(data, dtype="<f8").reshape(3, 1, 1, -1))

    facts: Facts = {name: old[name] for name in ("agent", "briefing", "report", "ledger", "feeds") if name in old}
    facts["session"] = {name: old[name] for name in ("offer", "token") if name in old}
    if core := old.get("core"):
        tally, base = tally_of(core["tally"]), tally_of(core["base"] or core["tally"])
        own_news = tally.merged(Tally(-base.counts, base.means, base.variances))
        facts["session"] |= {"known": core["lineage"], "last_sync": core["last_sync"], "traffic": core["traffic"]}
        facts["learner"] = {
            "statistics": {"tally": [*map(packed, tally)]},
            "own_news": {"tally": [*map(packed, own_news)]},
            "decisions": core["decisions"],
            "policy": core["policy"],
        }
    if "view" in old:
        facts["view"] = [old["view"][0], [*map(packed, tally_of(old["view"][1]))], {}]
    return facts


def _facts_of_format_3(facts: Facts) -> Facts:
    """Format 2 could lack a feed's address, and an MQTT feed's topics: both were then only in the feed's name."""
    positions = facts.get("feeds", {})
    facts["feed_addresses"] = {name: name for name in positions} | facts.get("feed_addresses", {})
    for name, position in positions.items():
        if name.startswith("mqtt") and isinstance(position, dict) and "marks" in position:
            position.setdefault("topics", [re.sub(r"^[^/]*//[^/]*/| \([0-9]+\)$", "", name)])
    if "briefing" in facts:
        facts["briefing"]["spec"] = current_spec(facts["briefing"]["spec"])
    if "report" in facts:
        facts["report"] = current_report(facts["report"])
    if "view" in facts:
        view, tally, shared = facts["view"]
        view.get("statistics", {}).pop("recent", None)
        facts["view"] = [view, tally, {name: arrays[:2] for name, arrays in shared.items() if name == "linear"}]
    if learner := facts.get("learner"):
        spec = parse_reply(Spec, facts["briefing"]["spec"])
        learner["statistics"] = _statistics_of_format_3(learner["statistics"], spec)
        learner["unreported"] = _statistics_of_format_3(learner.pop("own_news"), spec)
        learner.setdefault("inherited", None)
    return facts


def _statistics_of_format_3(statistics: dict[str, list[Any]], spec: Spec) -> dict[str, list[Any]]:
    """Format 2 kept the scale of `batches` with them, and not their releases. Its evidence had no levels, and all
    of its `linear` had been reported. Its memories held other sites' clocks, and are built anew from the tally."""
    if spec.privacy and (old := statistics.get("batches")):
        statistics["batches"] = [*old[:4], packed(most_releases(spec.privacy.epsilon, unpacked(old[2])) * 1.0)]
    if old := statistics.get("evidence"):
        statistics["evidence"] = [*old, packed(np.zeros((1, 1, len(Levels._fields), unpacked(old[1]).shape[-1])))]
    if old := statistics.get("linear"):
        statistics["linear"] = old[:2]
        statistics[VisitorBatches.name] = [old[0], *map(packed, [*VisitorBatches.start(spec, (1, 1))][1:])]
    return {name: each for name, each in statistics.items() if name not in ("recent", "forgetting", "scatter")}


def _entry_of_format_3(entries: Iterable[list[Any]], first: int, counted_at_once: bool) -> list[Any]:
    """Format 2 had a list for each field, and NaN for the reward of a withdrawn decision.

    Private rewards now count as their windows close. Those that were `counted_at_once` are marked not to count again.
    """
    tables: dict[bytes | None, int] = {}
    made: dict[int, list[Any]] = {}
    rewards, contexts, metrics, events = (dict[int, Any]() for _ in range(4))
    for entry in entries:
        start, choices, places, keys, times, rewarded, values, details, _ = _entry_of_format_2(entry)
        for number, (place, key, time) in enumerate(zip(places, keys, times, strict=True), start):
            arm, probability, table = choices[place]
            made[number] = [number, tables.setdefault(table, len(tables)), arm, probability, time, key]
        rewards |= dict(zip(rewarded, values, strict=True))
        for known, pairs in zip((contexts, metrics, events), details, strict=True):
            known.update(pairs)
    rows = []
    for number in (number for number in made if number >= first):
        withdrawn = math.isnan(rewards.get(number) or 0.0)
        reward = None if withdrawn else rewards.get(number)
        if counted_at_once and reward is not None:
            made[number][1] = tables.setdefault(NO_CHANCES, len(tables))
        rows.append(
            [*made[number], contexts.get(number, ()), reward, metrics.get(number), events.get(number, b""), withdrawn]
        )
    return [list(tables), rows]


def _entry_of_format_2(entry: list[Any]) -> list[Any]:
    """An entry of format 1, which a file of format 2 may still hold, has seven items and no other arm's probability."""
    if len(entry) != 7:
        return entry
    start, arms, probabilities, keys, times, rewards, count = entry
    choices = [(arm, probability, None) for arm, probability in zip(arms, probabilities, strict=True)]
    numbers, values = ([pair[i] for pair in rewards] for i in range(2))
    return [start, choices, range(len(choices)), keys, times, numbers, values, [[], [], []], count]
