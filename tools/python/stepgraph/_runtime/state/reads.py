"""The host state that one run of a body touched, each place with the value that it first had."""

import array
import ctypes
import operator
import re
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from ..findings import Finding, Frames, frames_of, is_users_file
from ..nesting import is_plain
from ..shards import is_sharded, local_gradient
from ..tensors import address_of, contents_of, inner_tensors, is_unbacked, storage_key, version_of
from . import settings
from .census import Census
from .places import MISSING, Place, element, is_flag
from .undo import Undo

UNKNOWN: Any = object()
"""What a lookup gives if only running code could tell, as for a property."""

_IS_HEAP_TYPE = 1 << 9
_MOST_ITEMS = 10_000
_MOST_BYTES = 1 << 16
_SPELLED_OUT = re.compile(r"\.(?:__dict__\[')?_(?:parameters|buffers|modules)(?:'\])?\['(\w+)'\]")
BUFFERS = (bytearray, memoryview, numpy.ndarray, array.array, ctypes._SimpleCData, ctypes.Array)
_CONTAINERS = (dict, list, deque, set, tuple, *BUFFERS)
_code_of = operator.attrgetter("__code__")


def is_a(value: object, kinds: Any) -> bool:
    """Unlike isinstance, it never asks the value, which may be a lazy proxy."""
    return issubclass(type(value), kinds)


def is_defined_in_python(kind: type) -> bool:
    return bool(kind.__flags__ & _IS_HEAP_TYPE)


def members_of(items: Iterable[Any]) -> set[Any]:
    return {item if is_plain(item) else id(item) for item in items}


def _bytes(buffer: Any) -> bytes:
    return bytes(buffer.tobytes() if isinstance(buffer, numpy.ndarray) else buffer)


class SeenTensor(NamedTuple):
    tensor: Tensor
    name: str
    frames: Frames
    version: int
    address: int

    @staticmethod
    def of(tensor: Tensor, name: str, frames: Frames) -> "SeenTensor":
        return SeenTensor(tensor, name, frames, version_of(tensor), address_of(tensor))


class Reads:
    """An object is lasting if it was there before the run. Only lasting objects have places."""

    def __init__(self, device: torch.device, inputs: list[Tensor]) -> None:
        self.census = Census()
        self._inputs = set(map(id, inputs))
        for tensor in inputs:
            self.census.set(tensor, False)
        self._device = device
        self._walked: set[int] = set()
        self._walked_late: set[int] = set()
        self._with_code: set[int] = set()
        self._trained: set[int] = set()
        self._undo = Undo()
        self.places: dict[Any, tuple[Place, Any]] = {}
        self.tensors: dict[int, SeenTensor] = {}
        self.storages: set[int] = set()
        """Those of the lasting tensors."""
        self.unbacked = self._undo.unbacked
        self.late: set[Any] | None = None
        """Once a host part has run: the places, and the tensors' ids, that were touched since."""
        self.findings: list[Finding] = []
        self.caches: set[int] = set()
        self.loosely_read: defaultdict[Any, set[Any]] = defaultdict(set)
        self.unchecked: set[str] = set()
        self._frame: types.FrameType | None = None
        self._frames: Frames = ()
        self.touches_gradients = False
        self.asks_about_capture = False
        """Such code may skip its reads of the device when it is captured."""
        for name, probe in settings.SWITCHES.items():
            self.probe(probe, None, name)

    def clear(self) -> None:
        for held in (self.census, self.places, self.tensors):
            held.clear()
        self._undo = Undo()

    def speak_for(self, frame: types.FrameType | None) -> None:
        """Sets the code on whose behalf places are noted."""
        self._frame, self._frames = frame, ()

    def _where(self) -> Frames:
        self._frames = self._frames or frames_of(self._frame)
        return self._frames

    def is_lasting(self, value: object) -> bool:
        return value in self.census

    def has_entry(self, table: dict[Any, Any], key: Any) -> bool:
        return (dict.get, id(table), key) in self.places

    def note(
        self, getter: Callable[..., Any], owner: Any, key: Any, name: str, is_probe: bool = False
    ) -> Any:
        place = Place(getter, owner, key, name, (), is_probe)
        value, identity = place.read(), place.identity
        if self.late is not None:
            self.late.add(identity)
        if identity not in self.places:
            place.frames = self._where()
            name = place.name = _SPELLED_OUT.sub(r".\1", name)
            self.places[identity] = place, value
            if not is_probe:
                self.inherit(value, name)
        elif not (known := self.places[identity][0]).frames:  # A repair has noted it first.
            known.frames = self._where()
        return value

    def inherit(self, value: Any, name: str) -> None:
        """What a lasting place first holds is lasting too, even if the collector ignores it."""
        if is_a(value, tuple):
            for index, item in enumerate(value[:_MOST_ITEMS]):
                self.inherit(item, f"{name}[{index}]")
        elif id(value) not in self._inputs and not is_plain(value):
            self.census.set(value, True)
            self.see(value, name)

    def probe(self, probe: Callable[[Any], Any], owner: Any, name: str) -> None:
        self.note(probe, owner, None, name, is_probe=True)

    def entry(self, table: dict[Any, Any], key: Any, name: str) -> Any:
        """Of a dict that is known to last."""
        return self.note(dict.get, table, key, name)

    def cell(self, cell: types.CellType, name: str) -> Any:
        return self.note(getattr, cell, "cell_contents", name)

    def see(self, value: Any, name: str) -> None:
        """Notes what any use of a lasting `value` depends on."""
        if not self.is_lasting(value):
            return
        if is_a(value, Tensor):
            self._tensor(value, name)
        elif id(value) not in self._with_code:
            self._with_code.add(id(value))
            self._code(value, name)
        if is_a(value, settings.GENERATORS):
            is_device = is_a(value, torch.Generator) and value.device.type == self._device.type
            if not is_device and not any(value is g for g in settings.GLOBAL_GENERATORS.values()):
                self.probe(settings.random_state, value, f"the random state of {name}")

    def _code(self, value: Any, name: str) -> None:
        """Notes what decides the code that runs when `value` is used."""
        kind = type(value)
        if kind is types.MethodType:
            self.inherit(value.__func__, name)
        elif kind is types.FunctionType and is_users_file(value.__code__.co_filename):
            self.probe(_code_of, value, f"the code of {name}")  # Notebooks reload it in place.
        elif is_defined_in_python(kind):
            self.probe(type, value, f"the class of {name}")
            if callable(value) and type(kind.__call__) is types.FunctionType:
                self.note(getattr, kind, "__call__", f"{kind.__name__}.__call__")

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            return
        is_new = id(tensor) not in self.tensors
        if is_new:
            self._first_sight(tensor, name)
        if self.late is not None and id(tensor) not in self.late:
            self.late.add(id(tensor))
        elif not is_new and (id(tensor) in self._trained or not tensor.requires_grad):
            return
        self.note(getattr, tensor, "requires_grad", f"{name}.requires_grad")
        for inner in inner_tensors(tensor):
            if inner.device.type == "cpu" != self._device.type and inner.layout is torch.strided:
                probe = contents_of if inner.nbytes <= _MOST_BYTES else version_of
                self.probe(probe, inner, f"the contents of {name}")
        if tensor.requires_grad:
            self._trained.add(id(tensor))
            if tensor.is_leaf:
                getter = local_gradient if is_sharded(tensor) else getattr
                self.note(getter, tensor, "grad", f"{name}.grad")

    def _first_sight(self, tensor: Tensor, name: str) -> None:
        seen = SeenTensor.of(tensor, name, self._where())
        for inner in inner_tensors(tensor):
            if storage_key(inner) not in self.storages and is_unbacked(inner):
                self.unbacked[storage_key(inner)] = inner.untyped_storage()
            if storage_key(inner) in self.unbacked:
                seen = seen._replace(address=0)
            else:
                self.storages.add(storage_key(inner))
        self.tensors[id(tensor)] = seen
        self._undo.keep_memory(tensor)

    def item(self, owner: Any, key: Any, name: str) -> Any:
        is_key = is_plain(key) or is_a(key, (Tensor, torch.nn.Module, type))
        if is_a(owner, dict) and is_key:
            if self.is_lasting(owner) and (is_plain(key) or self.is_lasting(key)):
                return self.entry(owner, key, name)
            return dict.get(owner, key, MISSING)
        if type(owner) in (list, deque, tuple) and type(key) is int and -len(owner) <= key:
            if key < len(owner):
                if id(owner) in self._walked:  # An item that has no place yet is the run's own.
                    self.contents(owner, name)
                    return owner[key]
                is_place = self.is_lasting(owner) and type(owner) is not tuple
                return self.note(element, owner, key, name) if is_place else owner[key]
        self.contents(owner, name)
        return UNKNOWN

    def contents(self, value: Any, name: str) -> None:
        """Notes all that is directly in a container."""
        if not is_a(value, _CONTAINERS):
            return
        if is_a(value, tuple):
            for item in value[:_MOST_ITEMS]:
                self.see(item, f"an item of {name}")
            return
        walked = self._walked if self.late is None else self._walked_late
        if not self.is_lasting(value) or id(value) in walked:
            return
        is_new = id(value) not in self._walked
        self._walked.add(id(value))
        walked.add(id(value))
        if is_a(value, BUFFERS):
            if (value if is_a(value, numpy.ndarray) else memoryview(value)).nbytes <= _MOST_BYTES:
                self.probe(_bytes, value, f"the contents of {name}")
            else:
                self.unchecked.add(f"the contents of {name}, which is too large")
            return
        self.probe(len, value, f"the length of {name}")
        if len(value) > _MOST_ITEMS:
            self.unchecked.add(f"the items of {name}, which has too many")
            return
        if is_new:
            self._undo.keep_items(value)
        if is_a(value, set):
            self.probe(members_of, value, f"the members of {name}")
        elif is_a(value, dict):
            keys = list(dict.keys(value))
            is_ordinary = type(value) in (dict, OrderedDict, defaultdict)
            if is_new and is_ordinary and keys[1:] and all(map(is_plain, keys)):
                self.probe(list, value, f"the order of {name}")
            for key in keys:
                label = f"{name}[{key!r}]" if is_plain(key) else f"{name}[...]"
                self._inner(self.entry(value, key, label), label, is_new)
        else:
            for index in range(min(len(value), self.places[len, id(value), None][1])):
                label = f"{name}[{index}]"
                self._inner(self.note(element, value, index, label), label, is_new)

    def _inner(self, item: Any, name: str, is_first_walk: bool) -> None:
        """C code takes nested lists as one value. Only a first walk descends, so a cycle ends."""
        if is_first_walk and is_a(item, (list, set, numpy.ndarray)):
            self.contents(item, name)

    def changes(self) -> list[tuple[Place, Any, Any]]:
        """Each place that the run left otherwise, with its first and its present value."""
        return [
            (place, first, place.read())
            for place, first in self.places.values()
            if not place.holds(first)
        ]

    def undo(self) -> None:
        """Puts back every place that can be written."""
        for place, first, _ in self.changes():
            if is_flag(place) and not place.owner.is_leaf:
                place.owner.detach_()
            if place.is_writable and place.getter is not element:
                place.write(first)
        self._undo.run()
