"""Whether the contrary order changes results by more than they vary anyway."""

from collections.abc import Sequence

_ROUNDS = 8
_SPREADS = 4  # A few runs understate how far another may lie.
_ROUNDING = 1e-5  # Atomic additions may come in one order in a chain, and always in another here.

Differences = Sequence[tuple[float, float]]
"""For each region: the sum of its elements' relative differences, and how many differ."""


class Check:
    """A false declaration changes a region every time, and noise also parts two runs in one order.

    So a region is cleared once one contrary run lies within the spread of the runs in order.
    """

    def __init__(self) -> None:
        self._least: dict[int, float] | None = None
        self._spreads: dict[int, float] = {}
        self._count = 0

    def is_contrary_next(self) -> bool:
        return self._count % 2 == 0

    def add(self, differences: Differences) -> None:
        if self.is_contrary_next():
            beyond = [distance - _ROUNDING * elements for distance, elements in differences]
            earlier = dict(enumerate(beyond)) if self._least is None else self._least
            self._least = {index: min(least, beyond[index]) for index, least in earlier.items()}
        else:
            for index in self._least or ():
                self._spreads[index] = max(self._spreads.get(index, 0), differences[index][0])
        self._count += 1
        self._least = {
            index: least
            for index, least in (self._least or {}).items()
            if least > _SPREADS * self._spreads.get(index, 0)
        }

    def suspects(self) -> list[int]:
        return list(self._least or ())

    def has_passed(self) -> bool:
        return self._least == {}

    def has_failed(self) -> bool:
        return self._count >= 2 * _ROUNDS and not self.has_passed()
