"""A place is somewhere that host state lives: an item, an attribute, or what a probe returns."""

import operator
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from types import BuiltinMethodType, CellType, MethodType
from typing import Any

import torch

from ..findings import Frames
from ..nesting import is_plain, plain_key
from ..patches import original_of
from ..shards import local_gradient, set_local_gradient


class _Missing:
    def __repr__(self) -> str:
        return "absent"


MISSING: Any = _Missing()


def element(sequence: Any, index: int, _default: Any) -> Any:
    return sequence[index]


def member(owner: Any, descriptor: Any, default: Any) -> Any:
    """One of a class's `__slots__`."""
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return default


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


_WRITERS: dict[Any, tuple[Callable[[Any, Any, Any], None], Callable[[Any, Any], None]]] = {
    dict.get: (operator.setitem, operator.delitem),
    getattr: (setattr, delattr),
    local_gradient: (set_local_gradient, delattr),
    element: (operator.setitem, operator.delitem),
    member: (lambda owner, key, value: key.__set__(owner, value), lambda o, key: key.__delete__(o)),
}


@dataclass(eq=False)
class Place:
    """It is read as `getter(owner, key, MISSING)`, or as `getter(owner)` if it is a probe."""

    getter: Callable[..., Any]
    owner: Any
    key: Any
    name: str
    frames: Frames
    is_probe: bool = False

    @property
    def identity(self) -> tuple[Any, int, Any]:
        return self.getter, id(self.owner), self.key

    @property
    def is_writable(self) -> bool:
        return self.getter in _WRITERS

    def read(self) -> Any:
        try:
            if self.is_probe:
                return self.getter(self.owner)
            return original_of(self.getter(self.owner, self.key, MISSING))
        except (ValueError, IndexError):  # An empty cell, or a list that has shrunk.
            return MISSING

    def write(self, value: Any) -> None:
        put, remove = _WRITERS[self.getter]
        if value is not MISSING:
            put(self.owner, self.key, value)
        elif self.read() is not MISSING:
            remove(self.owner, self.key)

    def holds(self, expected: Any) -> bool:
        now = self.read()
        return bool(now == expected) if self.is_probe else are_same(now, expected)


def reader_of(places: list[Place]) -> Callable[[], Iterator[Any]]:
    """Returns a function that reads them all. For attributes it runs no Python code for each."""
    if any(place.getter is not getattr or isinstance(place.owner, CellType) for place in places):
        return partial(map, Place.read, places)
    owners, keys = [place.owner for place in places], [place.key for place in places]
    return partial(map, getattr, owners, keys, repeat(MISSING))


def is_flag(place: Place) -> bool:
    """Whether it is a tensor's `requires_grad`."""
    is_tensors = issubclass(type(place.owner), torch.Tensor)
    return is_tensors and place.getter is getattr and place.key == "requires_grad"


def are_same(a: Any, b: Any) -> bool:
    """Plain values by value, and all else by identity."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) in (MethodType, BuiltinMethodType):  # Each lookup binds a new one.
        return bool(a == b)
    if type(a) is tuple:
        return len(a) == len(b) and all(map(are_same, a, b))
    return is_plain(a) and plain_key(a) == plain_key(b)


def show(value: Any) -> str:
    """Runs none of the program's code, and reads no tensor."""
    if value is MISSING or is_plain(value):
        return reprlib.repr(value)
    return "a tensor" if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"
