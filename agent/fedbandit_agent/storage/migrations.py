"""The facts and the journal entries of an earlier format of the state file, in today's."""

from typing import Any

import numpy as np

from fedbandit_protocol.statistics.tally import Tally

from .state import packed


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the tally, and as `base` the part of it that was not the site's own unreported news."""
    facts: dict[str, Any] = {
        name: old[name] for name in ("agent", "briefing", "report", "ledger", "feeds") if name in old
    }
    facts["session"] = {name: old[name] for name in ("offer", "token") if name in old}
    if core := old.get("core"):
        tally, base = _tally(core["tally"]), _tally(core["base"] or core["tally"])
        own_news = tally.merged(Tally(-base.counts, base.means, base.variances))
        facts["session"] |= {"known": core["lineage"], "last_sync": core["last_sync"], "traffic": core["traffic"]}
        facts["learner"] = {
            "statistics": {Tally.name: [*map(packed, tally)]},
            "own_news": {Tally.name: [*map(packed, own_news)]},
            "decisions": core["decisions"],
            "policy": core["policy"],
        }
    if "view" in old:
        facts["view"] = [old["view"][0], [*map(packed, _tally(old["view"][1]))], {}]
    return facts


def current_entry(entry: list[Any]) -> list[Any]:
    """Format 1 had seven items, with each decision's arm and that arm's probability but no other."""
    if len(entry) != 7:
        return entry
    start, arms, probabilities, keys, times, rewards, count = entry
    choices = [(arm, probability, None) for arm, probability in zip(arms, probabilities, strict=True)]
    numbers, values = ([pair[i] for pair in rewards] for i in range(2))
    return [start, choices, range(len(choices)), keys, times, numbers, values, [[], [], []], count]


def _tally(data: bytes) -> Tally:
    return Tally(*np.frombuffer(data, dtype="<f8").reshape(3, 1, 1, -1))
