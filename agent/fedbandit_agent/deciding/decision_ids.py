"""A decision's id is a prefix and its number in the ledger.

Half of the prefix marks the ledger and half the agent's run, as a crash may leave numbers to be used again.
"""

import secrets

_HALF = 8


class Ids:
    """Of one run, whose numbers begin at `start`. `earlier` has the numbers of the runs before, by their prefixes."""

    def __init__(self, tag: str | None = None, earlier: dict[str, range] | None = None, start: int = 0) -> None:
        self.tag = tag or secrets.token_hex(_HALF // 2)
        """The half that all runs share."""
        self.prefix = f"{self.tag}{secrets.token_hex(_HALF // 2)}-"
        self._earlier, self._start = earlier or {}, start

    def runs(self, end: int) -> dict[str, range]:
        return self._earlier | {self.prefix: range(self._start, end)}

    def id_of(self, number: int) -> str:
        earlier = (prefix for prefix, numbers in self._earlier.items() if number in numbers)
        return f"{self.prefix if number >= self._start else next(earlier)}{number}"

    def number_of(self, decision_id: str, first: int, end: int) -> int | None:
        """None unless this ledger made it. It keeps the numbers from `first` up to `end`."""
        run, _, digits = decision_id.partition("-")
        if not (digits.isdecimal() and len(digits) < 20):
            return None
        number, prefix = int(digits), run + "-"
        if prefix == self.prefix:
            return number if self._start <= number < end else None
        if number in self._earlier.get(prefix, ()):
            return number
        return number if number < first and decision_id[:_HALF] == self.tag else None
