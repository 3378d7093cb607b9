"""Sorts what a run did to host state into guards, effects that a replay repeats, and hazards."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..findings import Finding, is_users, site_of
from ..nesting import is_plain
from ..tensors import address_of, form_of, inner_tensors, is_unbacked, storage_key, version_of
from .guards import Guards
from .places import MISSING, Place, element, is_flag, show
from .reads import Reads, SeenTensor
from .slots import UNCHANGED, Slot, has_home, is_gradient, slot_for

CHANGE_HELP = (
    "do it outside the step, keep it in a tensor that is changed in place, or move it into a "
    "function that is marked with stepgraph.eager"
)


def _hooks(tensor: Tensor) -> Any:
    before, after = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return (*(before or ()), *(after or ()))


_OF_MEMORY: dict[str, Callable[[Tensor], Any]] = {
    "the memory of {}": Tensor.data_ptr,
    "the shape of {}": Tensor.size,
}


def changed_by_body(place: Place, first: Any, last: Any) -> Finding:
    is_shown = is_plain(first) and is_plain(last) and not isinstance(first, bytes)
    seen = f"from {show(first)} to {show(last)}; " if is_shown else ""
    return Finding(
        "frozen-value",
        f"the step changes {place.name}",
        f"{seen}a replay runs no Python, so it would not",
        CHANGE_HELP,
        place.frames,
    )


@dataclass
class Effects:
    """Made at the end of a run, while the places still hold what the body left there."""

    slots: list[Slot] = field(default_factory=list)
    born: dict[Slot, Tensor] = field(default_factory=dict)
    """The new tensors that the body bound. Whoever takes them empties this."""
    writes: list[tuple[Place, Any]] = field(default_factory=list)
    changes: dict[Hashable, Finding] = field(default_factory=dict)
    """For every place that the body changed: the finding, should it keep changing."""
    findings: list[Finding] = field(default_factory=list)
    guarded: list[tuple[Place, Any]] = field(default_factory=list)
    late: list[tuple[Place, Any]] = field(default_factory=list)
    """The guards on what the body read after a host part."""
    tensors: list[SeenTensor] = field(default_factory=list)
    storages: list[Any] = field(default_factory=list)
    unbacked: list[Any] = field(default_factory=list)

    def guards(self) -> Guards:
        on_slots = [
            (Place(Slot.fits, slot, None, slot.place.name, slot.place.frames, True), True)
            for slot in self.slots
        ]
        return Guards([*self.guarded, *on_slots])

    def restore(self) -> None:
        """After an untraced run that began with the guards holding, even if it stopped halfway."""
        for storage in self.unbacked:
            storage.resize_(0)
        for place, value in self.guarded:
            if place.getter is len and type(place.owner) is list:
                del place.owner[value:]
            elif place.is_writable and place.getter is not element and not place.holds(value):
                place.write(value)

    def pin(self, slot: Slot) -> None:
        """Makes its first value ordinary state, which a graph uses where it lies."""
        self.slots.remove(slot)
        if slot.exit is not None or slot.last is not UNCHANGED:
            self.findings.append(self.changes[slot.place.identity])
        tensor = slot.place.read()
        self.guarded.append((slot.place, tensor))
        _guard_tensor(self, SeenTensor.of(tensor, slot.place.name, slot.place.frames))

    def own_values(self) -> list[str]:
        """The names of the guarded plain values that the program's own lines read."""
        names = (
            place.name
            for place, value in self.guarded
            if is_plain(value) and not place.is_probe and place.frames
            if site_of(place.frames) == place.frames[0] and is_users(place.frames)
        )
        return list(dict.fromkeys(names))

    def written(self) -> list[Tensor]:
        return [seen.tensor for seen in self.tensors if version_of(seen.tensor) != seen.version]


def _is_same_memory(first: Any, last: Any) -> bool:
    are_tensors = isinstance(first, Tensor) and isinstance(last, Tensor)
    return are_tensors and form_of(first) == form_of(last) and first.data_ptr() == last.data_ptr()


def _is_ordinary(value: Any, device: torch.device) -> bool:
    return (
        type(value) is Tensor
        and value.device == device
        and value.layout is torch.strided
        and 0 not in value.stride()
    )


def _sort_place(effects: Effects, reads: Reads, place: Place, first: Any, device: Any) -> bool:
    """Returns whether it is a slot."""
    if place.holds(first):
        is_slot = first is None or _is_ordinary(first, device)
        is_slot = is_slot and place.is_writable and (is_gradient(place) or has_home(place))
        effects.slots += [slot_for(place, first)] if is_slot else []
        return is_slot
    last = place.read()
    finding = effects.changes[place.identity] = changed_by_body(place, first, last)
    slot = slot_for(place, first)
    starts_well = not isinstance(first, Tensor) or _is_ordinary(first, device)
    is_new = isinstance(last, Tensor) and not reads.is_lasting(last)
    if not place.is_writable or (is_flag(place) and not place.owner.is_leaf):
        effects.findings.append(finding)
    elif is_new and starts_well and _is_same_memory(first, last):
        effects.slots.append(slot)
        return True
    elif is_new and starts_well and _is_ordinary(last, device):
        if storage_key(last) in reads.storages:  # A copy would not follow what this is a view of.
            effects.findings.append(finding)
        effects.slots.append(slot)
        effects.born[slot] = last
        return True
    elif (last is MISSING or is_plain(last)) and isinstance(first, Tensor) and starts_well:
        slot.last = last
        effects.slots.append(slot)
        return True
    elif last is MISSING or is_plain(last) or reads.is_lasting(last):
        effects.writes.append((place, last))
    else:
        effects.findings.append(finding)
    return False


def _guard_tensor(effects: Effects, seen: SeenTensor, is_late: bool = False) -> None:
    def guard(probe: Callable[[Tensor], Any], tensor: Tensor, name: str) -> None:
        place = Place(probe, tensor, None, name.format(seen.name), seen.frames, True)
        effects.guarded.append((place, place.read()))
        effects.late += effects.guarded[-1:] if is_late else []

    effects.tensors.append(seen)
    if seen.tensor.requires_grad or isinstance(seen.tensor, torch.nn.Parameter):
        guard(_hooks, seen.tensor, "the hooks on {}")
    for inner in inner_tensors(seen.tensor):
        if torch._C._has_storage(inner):
            if not is_unbacked(inner):  # A graph must never outlive it.
                effects.storages.append(inner.untyped_storage())
            for name, probe in _OF_MEMORY.items():
                guard(probe, inner, name)
            sizes = [size for size in inner.shape if size > 1]
            if len(set(sizes)) < len(sizes):  # Otherwise the shape shows a transposition.
                guard(Tensor.stride, inner, "the strides of {}")


def sort_effects(reads: Reads, device: torch.device) -> Effects:
    effects = Effects(findings=list(reads.findings), unbacked=list(reads.unbacked.values()))
    in_slots, in_guards, late = set(), set(), reads.late or set()
    # Flags come last, since a tensor that only a slot holds must not be held.
    for identity, (place, first) in sorted(
        reads.places.items(), key=lambda item: is_flag(item[1][0])
    ):
        if is_flag(place) and id(place.owner) in in_slots and id(place.owner) not in in_guards:
            continue
        is_idle = is_gradient(place) and not reads.touches_gradients and place.holds(first)
        if is_idle or _sort_place(effects, reads, place, first, device):
            in_slots.add(id(first))
            continue
        in_guards.add(id(first))
        effects.guarded.append((place, first))
        if identity in late:
            effects.late.append((place, first))
    for key, seen in reads.tensors.items():
        if key in in_guards or key not in in_slots:
            _guard_tensor(effects, seen, key in late)
        if seen.address != address_of(seen.tensor):
            name = f"the memory of {seen.name}"
            moved = Place(Tensor.data_ptr, seen.tensor, None, name, seen.frames, True)
            effects.findings.append(changed_by_body(moved, MISSING, MISSING))
            effects.changes[moved.identity] = effects.findings[-1]
    return effects
