"""Tells, at every call, whether the host state that a body read is still as it was.

A call checks thousands of places while the GPU runs the step before it, and a small step takes
200 µs. So like places are checked together, and one by one only when that check fails.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from operator import is_
from typing import Any

import torch
from torch import Tensor

from ..._native import core
from ..nesting import is_plain
from ..tensors import PLAIN_TENSORS
from .places import MISSING, Place, is_flag
from .slots import Slot, quick_fit

Guard = tuple[Place, Any]


def _getters_find(getter: Any, owners: list[Any], keys: list[Any], expected: list[Any]) -> bool:
    return all(map(is_, map(getter, owners, keys, repeat(MISSING)), expected))


class _Column:
    """The places of one getter."""

    def __init__(self, guards: list[Guard]) -> None:
        self._places = [place for place, _ in guards]
        self._expected = [value for _, value in guards]
        self._is_untouched = self._quick_check()

    def _quick_check(self) -> Callable[[], bool]:
        """If it passes, they all hold."""
        getter, expected = self._places[0].getter, self._expected
        owners, keys = [p.owner for p in self._places], [p.key for p in self._places]
        if getter is Slot.fits:
            return quick_fit(owners)
        if getter is dict.get:
            return partial(core().has_entries, owners, keys, expected, MISSING)
        if self._places[0].is_probe:
            return partial(core().probes_give, getter, owners, expected)
        return partial(_getters_find, getter, owners, keys, expected)

    def first_failure(self) -> Guard | None:
        try:
            if self._is_untouched():
                return None
        except (ValueError, IndexError):
            pass
        for index, (place, expected) in enumerate(zip(self._places, self._expected, strict=True)):
            if not place.holds(expected):
                return place, expected
            self._expected[index] = place.read()  # An equal value, to find by identity next time.
        return None


def _is_of_form(place: Place) -> bool:
    """Whether it is a fact of which PyTorch's TensorGuards sees every change."""
    owner, is_fact = place.owner, is_flag(place) or place.getter in (Tensor.size, Tensor.stride)
    is_ordinary = is_fact and type(owner) in PLAIN_TENSORS
    return is_ordinary and owner.layout is torch.strided and not owner.is_nested


def _columns(guards: Iterable[Guard]) -> list[_Column]:
    by_getter = defaultdict(list)
    for guard in guards:
        by_getter[guard[0].getter].append(guard)
    return list(map(_Column, by_getter.values()))


class _Forms:
    """The shapes, strides and `requires_grad` of tensors."""

    def __init__(self, guards: list[Guard]) -> None:
        self._columns = _columns(guards)
        self._tensors = tuple({id(place.owner): place.owner for place, _ in guards}.values())
        self._last_sound: Any = None

    def first_failure(self) -> Guard | None:
        if self._last_sound is not None and self._last_sound.check(*self._tensors):
            return None
        if failure := _first_failure(self._columns):
            return failure
        self._last_sound = torch._C._dynamo.guards.TensorGuards(
            *self._tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        return None


def _first_failure(columns: Iterable[_Column | _Forms]) -> Guard | None:
    for column in columns:
        if failure := column.first_failure():
            return failure
    return None


class Guards:
    def __init__(self, guards: Iterable[Guard]) -> None:
        bindings: list[Guard] = []
        probes: list[Guard] = []
        forms: list[Guard] = []
        for guard in guards:
            place = guard[0]
            (forms if _is_of_form(place) else probes if place.is_probe else bindings).append(guard)
        self._count = len(bindings) + len(probes) + len(forms)
        # Bindings come first, since they give a better cause than a probe of what was bound.
        self._columns: list[_Column | _Forms] = [
            *_columns(bindings),
            *([_Forms(forms)] if forms else []),
            *_columns(probes),
        ]

    def __len__(self) -> int:
        return self._count

    def holds_replaced_object(self) -> bool:
        failures = filter(None, (column.first_failure() for column in self._columns))
        return any(
            place.getter is Tensor.data_ptr or not (place.is_probe or is_plain(expected))
            for place, expected in failures
        )

    def first_failure(self) -> Guard | None:
        """A place that has changed, with the value that it should have."""
        return _first_failure(self._columns)
