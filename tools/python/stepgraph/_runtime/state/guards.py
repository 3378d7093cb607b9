"""Tells, at every call, whether the host state that a body read is still as it was."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import repeat
from operator import is_
from typing import Any

from torch import Tensor

from ..nesting import is_plain
from .places import MISSING, Place


class _Column:
    """The places of one getter, laid out so that checking them runs no Python code for each."""

    def __init__(self, getter: Callable[..., Any], guards: list[tuple[Place, Any]]) -> None:
        self._getter = getter
        self._places = [place for place, _ in guards]
        self._expected = [value for _, value in guards]
        self._owners = [place.owner for place in self._places]
        self._keys = [place.key for place in self._places]

    def _is_untouched(self) -> bool:
        try:
            if self._places[0].is_probe:
                return list(map(self._getter, self._owners)) == self._expected
            found = map(self._getter, self._owners, self._keys, repeat(MISSING))
            return all(map(is_, found, self._expected))
        except (ValueError, IndexError):
            return False

    def first_failure(self) -> tuple[Place, Any] | None:
        if self._is_untouched():
            return None
        for index, (place, expected) in enumerate(zip(self._places, self._expected, strict=True)):
            if not place.holds(expected):
                return place, expected
            self._expected[index] = place.read()  # An equal value, to find by identity next time.
        return None


class Guards:
    def __init__(self, guards: Iterable[tuple[Place, Any]]) -> None:
        by_getter = defaultdict(list)
        for guard in guards:
            by_getter[guard[0].getter].append(guard)
        self._count = sum(map(len, by_getter.values()))
        # Bindings come first, since they give a better cause than a probe of what was bound.
        ordered = sorted(by_getter.items(), key=lambda column: column[1][0][0].is_probe)
        self._columns = [_Column(getter, column) for getter, column in ordered]

    def __len__(self) -> int:
        return self._count

    def holds_replaced_object(self) -> bool:
        failures = filter(None, (column.first_failure() for column in self._columns))
        return any(
            place.getter is Tensor.data_ptr or not (place.is_probe or is_plain(expected))
            for place, expected in failures
        )

    def first_failure(self) -> tuple[Place, Any] | None:
        """A place that has changed, with the value that it should have."""
        for column in self._columns:
            if failure := column.first_failure():
                return failure
        return None
