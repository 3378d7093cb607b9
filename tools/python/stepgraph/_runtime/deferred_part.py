"""A host part as a capture notes it, and as a replay runs it."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from .findings import Finding, Frames, Refusal, here
from .nesting import map_leaves
from .state.places import Place, are_same
from .state.reads import Reads
from .state.slots import Home, bound, has_home, is_gradient, storage_users
from .tensors import storage_key, version_of


def shared_places(reads: Reads) -> list[tuple[Place, Any]]:
    """Those that a replay sets only when it ends, with the values that a part must find there."""
    return [
        (place, place.read())
        for place, first in reads.places.values()
        if place.is_writable and (is_gradient(place) or has_home(place) or not place.holds(first))
    ]


def rebindings(name: str, places: list[tuple[Place, Any]], frames: Frames) -> list[Finding]:
    """Call it after the part has run. One is enough, since all gradients go together."""
    changed = [place for place, value in places if not are_same(place.read(), value)]
    consequence = "the graph around it would go on with the old value"
    fix = "assign it in the step's own code or outside the step, or change the tensor in place"
    return [
        Finding("changing-address", f"{name} assigns {place.name}", consequence, fix, frames)
        for place in changed[:1]
    ]


def _autocast_of(kind: str) -> tuple[torch.dtype, bool]:
    return torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)


class _Lent:
    """A tensor in the graph's memory. It holds no view of a home, which would count as a user's."""

    def __init__(self, tensor: Tensor, home: Home | None) -> None:
        self._base = tensor.detach() if home is None else home.memory
        self._view = tensor.shape, tensor.stride(), tensor.storage_offset()

    def tensor(self) -> Tensor:
        return self._base.as_strided(*self._view).detach()


class DeferredPart:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: Any,
        places: list[tuple[Place, Any]],
        reads: Reads,
        homes: Mapping[int, Home],
    ) -> None:
        self._name, self._function, self._frames = name, function, here()
        self._has_grad = torch.is_grad_enabled()
        self._autocasts = {kind: _autocast_of(kind) for kind in ("cuda", "cpu")}
        self.storages: set[int] = set()
        lent: dict[int, _Lent] = {}

        def lend(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            home = homes.get(storage_key(value))
            if home is None and reads.is_lasting(value):
                return value
            self.storages.add(storage_key(value))
            return lent.setdefault(id(value), _Lent(value, home))

        self._arguments = map_leaves(arguments, lend)
        first = {id(place): value for place, value in reads.places.values()}
        lent_places = [(place, value, lend(value)) for place, value in places]
        self._places = [
            (place, made)
            for place, value, made in lent_places
            if made is not value or not are_same(value, first[id(place)])
        ]
        self._watched = [place for place, _ in places]

    def run(self) -> None:
        """The function may keep what it is given, so arguments are copies. Raises Refusal."""
        copies: dict[int, tuple[_Lent, Tensor, int]] = {}

        def own(value: Any) -> Any:
            if isinstance(value, _Lent) and id(value) not in copies:
                copy = value.tensor().clone()
                copies[id(value)] = value, copy, version_of(copy)
            return copies[id(value)][1] if isinstance(value, _Lent) else value

        args, kwargs = map_leaves(self._arguments, own)
        values = [(p, v.tensor() if isinstance(v, _Lent) else v) for p, v in self._places]
        # Gradients are too many to copy for every part, so they are copied only if it keeps them.
        shown = [
            (place, tensor, tensor.untyped_storage())
            for (place, tensor), (_, lent) in zip(values, self._places, strict=True)
            if isinstance(lent, _Lent)
        ]
        users = [storage_users(storage) for _, _, storage in shown]
        with bound(values), self._modes():
            before = [(place, place.read()) for place in self._watched]
            self._function(*args, **kwargs)
            findings = rebindings(self._name, before, self._frames)
        for (place, _, storage), count in zip(shown, users, strict=True):
            if storage_users(storage) != count:
                findings.append(self._kept_view(place))
        self._copy_kept([weakref.ref(tensor) for _, tensor, _ in shown], (values, shown, before))
        for lent, copy, version in copies.values():
            if copy.is_inference() or version_of(copy) != version:
                lent.tensor().copy_(copy.detach())
        if findings:
            raise Refusal(*findings)

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with torch.set_grad_enabled(self._has_grad), ExitStack() as scope:
            for kind, setting in self._autocasts.items():
                if setting != _autocast_of(kind):
                    scope.enter_context(torch.autocast(kind, *setting))
            yield

    def end_here(self) -> None:
        """The function has raised, so the places keep what the body had put there by then."""
        for place, value in self._places:
            place.write(value.tensor().clone() if isinstance(value, _Lent) else value)

    @staticmethod
    def _copy_kept(tensors: list[Any], holders: tuple[list[Any], ...]) -> None:
        for holder in holders:
            holder.clear()
        for reference in tensors:
            if (kept := reference()) is not None:
                kept.data = kept.clone()

    def _kept_view(self, place: Place) -> Finding:
        message = f"{self._name} keeps a view of {place.name}"
        consequence = "the next replay would overwrite it"
        return Finding("changing-address", message, consequence, "keep a clone", self._frames)
