"""The arms of decisions that the ledger has dropped, so that a reward which comes very late still tells on its arm."""

from collections.abc import Hashable

_MOST = 100_000


class DroppedArms:
    """It keeps all of them at first. Whenever it is full it keeps every other one, and each then stands for twice as
    many. So it covers a reward however late, in bounded memory. It is not saved."""

    def __init__(self) -> None:
        self._arms: dict[int, int] = {}
        self.stands_for = 1

    def add(self, name: Hashable, arm: int) -> None:
        if (digest := _digest(name)) % self.stands_for == 0:
            self._arms[digest] = arm
        if len(self._arms) > _MOST:
            self.stands_for *= 2
            self._arms = {digest: arm for digest, arm in self._arms.items() if digest % self.stands_for == 0}

    def pop(self, name: Hashable) -> int | None:
        """A decision is found once, so that a retry does not count again."""
        return self._arms.pop(_digest(name), None)


def _digest(name: Hashable) -> int:
    """The hash of a number is the number, which would keep just the even ones."""
    return hash(repr(name))
