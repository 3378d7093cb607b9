"""Places that a body binds to new tensors: gradients, and attributes such as `self.hidden`.

A graph uses fixed addresses, so each such place has a home, which all graphs of all Steps share.
A replay binds the place to its home, and first gives any other holder of the old value a copy.
"""

import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor

from ..shards import local_gradient
from ..tensors import blank_like, form_of, ordinary_tensors, storage_key
from .places import MISSING, Place, are_same, reader_of

_homes: "weakref.WeakValueDictionary[Hashable, Home]" = weakref.WeakValueDictionary()
_places_with_homes: "weakref.WeakValueDictionary[Hashable, Home]" = weakref.WeakValueDictionary()
_tensor_of = attrgetter("tensor")


def is_gradient(place: Place) -> bool:
    is_attribute = place.getter in (getattr, local_gradient)
    return is_attribute and place.key == "grad" and isinstance(place.owner, Tensor)


def has_home(place: Place) -> bool:
    return place.identity in _places_with_homes


def storage_users(storage: torch.UntypedStorage) -> int:
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # One is the Python object.


def is_sole_user(tensor: Tensor) -> bool:
    """Whether no other tensor shares its memory."""
    storage = tensor.untyped_storage()
    return storage_users(storage) == 1 and storage.nbytes() == tensor.nbytes


class Home:
    def __init__(self, place: Place, tensor: Tensor) -> None:
        self._place = place  # It keeps alive the owner whose address is in the key.
        self.tensor = tensor
        """What the place is bound to."""
        with ordinary_tensors():
            self.memory = tensor.detach()
        self._storage = tensor.untyped_storage()
        self.address = tensor.data_ptr()
        self.is_lost = False
        """A view of it is held elsewhere, so the graphs that write it must go."""
        self.hands_out_copies = False
        self.is_in_use = False

    def register(self) -> "Home":
        like = self.memory
        _homes[self._place.identity, like.shape, like.stride(), like.dtype, like.device] = self
        _places_with_homes[self._place.identity] = self
        return self

    @staticmethod
    def find(place: Place, like: Tensor, device: torch.device) -> "Home | None":
        known = _homes.get((place.identity, like.shape, like.stride(), like.dtype, device))
        if known is not None and known.is_lost:
            known = Home(place, blank_like(like, device)).register()
            known.hands_out_copies = True
        return known

    @staticmethod
    def make(place: Place, tensor: Tensor) -> "Home":
        """It is `tensor` itself if it can be."""
        takes = is_sole_user(tensor) and not (tensor.is_inference() or tensor.requires_grad)
        return Home(place, tensor if takes else blank_like(tensor)).register()

    def holds(self, value: Any) -> bool:
        return value is self.tensor and value.data_ptr() == self.address

    def references(self) -> int:
        return sys.getrefcount(self.tensor) + int(self.tensor._use_count())  # type: ignore[attr-defined]

    def vacate(self, binding: int) -> bool:
        """Makes the memory free to overwrite. Returns whether a holder was given a copy.

        `binding` is what the place adds to `references`, if it is bound to this home.
        """
        is_moved = self.tensor.data_ptr() != self.address
        is_held = not is_moved and self.references() != _references(None) + binding
        if is_held or is_moved:
            with ordinary_tensors():
                if is_held:
                    self.tensor.data = self.memory.clone()
                self.tensor = self.memory.detach()
        self.is_lost |= storage_users(self._storage) != 2
        return is_held


@cache
def _references(as_gradient: bool | None) -> int:
    """What a home counts alone, or bound to a place. It differs between versions of PyTorch."""
    with torch._C._DisableTorchDispatch(), ordinary_tensors():
        owner = torch.zeros(1, device="cpu")
        place = Place(getattr, owner, "grad" if as_gradient else "attribute", "", ())
        home = Home(place, torch.zeros(1, device="cpu"))
        if as_gradient is not None:
            place.write(home.tensor)
        return home.references()


def _binding(place: Place) -> int:
    return _references(place.getter is getattr and is_gradient(place)) - _references(None)


UNCHANGED: Any = object()


@contextmanager
def bound(values: list[tuple[Place, Any]]) -> Iterator[None]:
    """Gives places these values for a while. UNCHANGED only has a place put back afterwards."""
    before = [(place, place.read()) for place, _ in values]
    try:
        for place, value in values:
            if value is not UNCHANGED:
                place.write(value)
        yield
    finally:
        for place, value in before:
            place.write(value)


@dataclass(eq=False)
class Slot:
    """What one graph does with one such place."""

    place: Place
    form: Hashable
    """Of the tensor that it starts with. If that is None, it starts with `absent`."""
    absent: Any = None
    entry: Home | None = None
    """Where the graph finds the first value, if it uses it."""
    exit: Home | None = None
    """Where it leaves a new one."""
    last: Any = UNCHANGED
    """Otherwise, what the place is left with."""
    usual: Home | None = None
    """A home of the first value's form, which is quick to recognise."""

    def fits(self) -> bool:
        value = self.place.read()
        if self.form is None:
            return are_same(value, self.absent)
        if self.usual is not None and self.usual.holds(value):
            return True
        return isinstance(value, Tensor) and form_of(value) == self.form


def _are_bound(slots: list[Slot], homes: list[Home]) -> Callable[[], bool]:
    """Returns a quick test of whether each place has its home's tensor."""
    read = reader_of([slot.place for slot in slots])
    return lambda: all(map(is_, read(), map(_tensor_of, homes)))


def quick_fit(slots: list[Slot]) -> Callable[[], bool]:
    """Returns a quick test that passes only if they all fit."""
    housed = [slot for slot in slots if slot.usual is not None]
    others = [slot for slot in slots if slot.usual is None]
    homes = [slot.usual for slot in housed if slot.usual is not None]
    addresses, are_bound = [home.address for home in homes], _are_bound(housed, homes)
    return lambda: (
        are_bound()
        and list(map(Tensor.data_ptr, map(_tensor_of, homes))) == addresses
        and all(map(Slot.fits, others))
    )


class Slots:
    """Does a replay's work on them."""

    def __init__(self, slots: list[Slot]) -> None:
        self.all = slots
        self._bindings = [_binding(slot.place) for slot in slots]
        self._homes = [home for slot in slots for home in (slot.entry, slot.exit) if home]
        self._storages = [storage_key(home.memory) for home in self._homes]
        self._are_sharded = any(slot.place.getter is local_gradient for slot in slots)
        self._when_vacant: Any = None
        self._read = reader_of([slot.place for slot in slots])
        self._rebound = [slot for slot in slots if slot.exit is not None]
        self._exits = [slot.exit for slot in slots if slot.exit is not None]
        self._are_at_exits = _are_bound(self._rebound, self._exits)
        self._plain = [s for s in slots if s.exit is None and s.last is not UNCHANGED]

    def _occupancy(self) -> Any:
        """All that `_vacate_each` depends on, which is cheaper to compare than to act on."""
        tensors = [home.tensor for home in self._homes if not home.is_lost]
        facts = id, Tensor.data_ptr, sys.getrefcount, Tensor._use_count  # type: ignore[attr-defined]
        return (
            list(map(id, self._read())),
            [list(map(fact, tensors)) for fact in facts],
            list(map(torch._C._storage_Use_Count, self._storages)),
        )

    def vacate(self) -> bool:
        """Frees the homes that a replay overwrites. Returns whether that changed any tensor."""
        if self._when_vacant is not None and self._occupancy() == self._when_vacant:
            return False
        is_changed = self._vacate_each()
        self._when_vacant = None if is_changed or self._are_sharded else self._occupancy()
        return is_changed

    def _vacate_each(self) -> bool:
        is_changed = False
        for slot, binding in zip(self.all, self._bindings, strict=True):
            entry, home = slot.entry, slot.exit
            if entry is not None and not entry.holds(slot.place.read()):
                is_changed |= entry.vacate(0) or entry.is_lost
            if home is not None:
                is_bound = home.holds(slot.place.read())
                if is_bound and slot.place.getter is local_gradient:
                    slot.place.write(home.tensor)  # Whoever holds the old DTensor now counts.
                is_changed |= home.vacate(binding if is_bound else 0) or home.is_lost
        return is_changed

    def is_any_lost(self) -> bool:
        return any(home and home.is_lost for slot in self.all for home in (slot.entry, slot.exit))

    def copy_in(self) -> list[tuple[Tensor, Tensor]]:
        """Returns the tensors, each with its stand-in, that must get the graph's changes."""
        into, values, returned = [], [], []
        for slot in self.all:
            if slot.entry is not None and not slot.entry.holds(value := slot.place.read()):
                into.append(slot.entry.memory)
                values.append(value)
                if slot.entry is not slot.exit:
                    returned.append((value, slot.entry.memory))
        if into:
            with torch.no_grad():
                torch._foreach_copy_(into, values)
        return returned

    def bind(self) -> None:
        for slot in self._plain:
            slot.place.write(slot.last)
        if self._are_at_exits() and not any(map(attrgetter("hands_out_copies"), self._exits)):
            return
        for slot, home in zip(self._rebound, self._exits, strict=True):
            if home.hands_out_copies:
                slot.place.write(home.memory.clone())
            elif slot.place.read() is not home.tensor:
                slot.place.write(home.tensor)


def slot_for(place: Place, first: Any) -> Slot:
    if isinstance(first, Tensor):
        return Slot(place, form_of(first), MISSING)
    return Slot(place, None, first)
