"""Captures a body, and leaves the program's state as it found it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .arguments import Call, edits_of, stand_in
from .body_run import BodyRun
from .copies import Copies
from .device import Device, Graph
from .findings import Finding, Refusal, frames_of
from .nesting import map_leaves
from .recording import Recording
from .state.effects import Effects, changed_by_body, sort_effects
from .state.guards import Guards
from .state.reads import Reads
from .state.slots import UNCHANGED, Home, Slot, bound, is_sole_user
from .tensors import blank_like, form_of, storage_key, version_of
from .warm_up import Observation
from .work.log import compare

Homes = dict[Any, tuple[Home | None, Home | None]]
"""By place: the home of its first value, and that of its new one."""


@contextmanager
def _capture_errors() -> Iterator[None]:
    """Turns what CUDA or PyTorch forbids during a capture into a refusal."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "captur" not in str(error).lower():
            raise
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        frames = frames_of(last.tb_frame if last else None)
        raise Refusal(
            Finding(
                "host-sync",
                f"the capture failed: {str(error).splitlines()[0]}",
                "a capture allows no wait for the device, and no tie to work outside it",
                "move the call out of the step, or into a function marked with stepgraph.eager; "
                "and keep no loss of an earlier eager step that still has its autograd graph",
                frames,
            )
        ) from error


def _find_homes(seen: Observation, device: torch.device) -> Homes:
    """They are made beforehand, because what a capture allocates lies among its temporaries."""
    homes: Homes = {}
    for slot in seen.slots:
        first, like = slot.place.read(), seen.born.get(slot)
        entry = new = None
        if isinstance(first, Tensor):
            is_rebound = like is not None or slot.last is not UNCHANGED
            entry = Home.find(slot.place, first, device)
            # A view of a larger buffer that stays bound is ordinary state, used where it lies.
            if entry is None and (is_rebound or is_sole_user(first)):
                entry = Home.make(slot.place, first)
        if like is not None:
            new = Home.find(slot.place, like, device)
            new = new or Home.make(slot.place, blank_like(like, device))
        homes[slot.place.identity] = entry, new
    return homes


def _keep_results(effects: Effects, homes: Homes, run: BodyRun, may_keep: bool) -> list[Slot]:
    """Makes each new tensor the home of its place, or else ends the graph with a copy to there.

    Returns the slots that have a copy.
    """
    taken, copied = set(map(storage_key, run.inputs)), []
    for slot, tensor in effects.born.items():
        entry, home = homes.get(slot.place.identity, (None, None))
        if home is None or (home.memory.shape, home.memory.dtype) != (tensor.shape, tensor.dtype):
            effects.findings.append(effects.changes[slot.place.identity])
            continue
        is_read = entry is not None and storage_key(entry.memory) in run.operators.used
        is_needed = is_read or home.is_in_use or home.hands_out_copies
        is_own = not (tensor.requires_grad or tensor.is_inference()) and is_sole_user(tensor)
        if may_keep and not is_needed and is_own and storage_key(tensor) not in taken:
            slot.exit = Home(slot.place, tensor).register()
            taken.add(storage_key(tensor))
        else:
            slot.exit = home
            copied.append(slot)
    effects.born.clear()
    _copy_home(copied)
    return copied


def _copy_home(slots: list[Slot]) -> None:
    pairs = [(slot.exit.memory, slot.place.read()) for slot in slots if slot.exit]
    if pairs := [pair for pair in pairs if isinstance(pair[1], Tensor)]:
        with torch.no_grad():
            torch._foreach_copy_([home for home, _ in pairs], [new for _, new in pairs])


def _settle_entries(effects: Effects, homes: Homes, run: BodyRun, graph: Graph) -> None:
    for slot in list(effects.slots):
        entry = homes.get(slot.place.identity, (None, None))[0]
        if entry is None and slot.form is not None:
            effects.pin(slot)
            continue
        if entry is not None:
            is_used = storage_key(entry.memory) in run.operators.used or graph.reaches(entry.memory)
            slot.entry = entry if is_used else None
        for home in filter(None, (slot.entry, slot.exit)):
            home.is_in_use = True
            slot.usual = home if form_of(home.memory) == slot.form else slot.usual


def _outgoing(value: Any, run: BodyRun) -> Any:
    """Results as the graph leaves them, apart from the homes, which are about to be written."""
    kept = {id(tensor): tensor for tensor in run.inputs}

    def keep(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and id(leaf) not in kept:
            kept[id(leaf)] = leaf.detach()
            if storage_key(leaf) in run.homes:
                run.operators.used.add(storage_key(leaf))
                kept[id(leaf)] = leaf.detach().clone()
        return kept.get(id(leaf), leaf)

    return map_leaves(value, keep)


def _by_storage(homes: Iterable[Home | None]) -> dict[int, Home]:
    return {storage_key(home.memory): home for home in homes if home is not None}


def _record(
    device: Device, function: Callable[..., Any], call: Call, seen: Observation, homes: Homes
) -> Recording:
    inputs = list(map(stand_in, call.tensors))
    versions = list(map(version_of, inputs))
    reads = Reads(device.device, inputs)
    copies: list[tuple[Any, Any]] = []
    args, kwargs = call.rebuilt(inputs, copies)
    edits = edits_of(copies)
    try:
        with _capture_errors(), device.capturing(seen.generators, is_audit=False) as graph:
            run = BodyRun(device, inputs, reads, graph=graph)
            run.homes = _by_storage(entry for entry, _ in homes.values())
            result, edited = _outgoing((run.call(function, args, kwargs), edits()), run)
            effects = sort_effects(reads, device.device)
            copied = _keep_results(effects, homes, run, device.may_keep_results())
    finally:
        reads.undo()
        reads.clear()
    _settle_entries(effects, homes, run, graph)
    run.finish()
    if findings := [*effects.findings, *run.operators.findings, *graph.findings()]:
        raise Refusal(*findings)
    written = {storage_key(tensor) for tensor in effects.written()} | run.operators.written
    written |= {storage_key(t) for t, v in zip(inputs, versions, strict=True) if version_of(t) != v}
    return Recording(
        graph=graph,
        copies=Copies(device.device),
        segments=run.segments,
        inputs=inputs,
        written_storages=written,
        host_actions=run.operators.host.actions,
        constants=run.operators.constants,
        result=result,
        edits=edited,
        effects=effects,
        copied=copied,
        log=run.operators.log,
        generators=seen.generators,
        fixed=run.repairs.fixed,
        notes=run.repairs.notes | run.wrappers.notes(),
        unchecked=reads.unchecked,
    )


def capture(
    device: Device, function: Callable[..., Any], call: Call, seen: Observation
) -> tuple[Recording, Guards]:
    """Raises Refusal if the graph would be wrong."""
    homes = _find_homes(seen, device.device)
    entries = [(slot.place, homes[slot.place.identity][0]) for slot in seen.slots]
    try:
        with bound([(place, home.tensor) for place, home in entries if home]):
            recording = _record(device, function, call, seen, homes)
    except Refusal as refusal:
        raise Refusal(*refusal.findings, *seen.waits_from(refusal.findings[-1])) from None
    guards = recording.effects.guards()
    if failure := guards.first_failure():
        raise Refusal(changed_by_body(*failure, failure[0].read()))
    recording.graph.instantiate()
    return recording, guards


def audit(device: Device, function: Callable[..., Any], call: Call, recording: Recording) -> bool:
    """Captures again. Raises Refusal with the differences, or returns whether none was seen."""
    values = [(s.place, s.entry.tensor if s.entry else UNCHANGED) for s in recording.slots.all]
    values += [(place, UNCHANGED) for place, _ in recording.effects.writes]
    copies: list[tuple[Any, Any]] = []
    args, kwargs = call.rebuilt(recording.inputs, copies)
    edits = edits_of(copies)
    try:
        with bound(values), _capture_errors():
            with device.capturing(recording.generators, is_audit=True) as graph:
                run = BodyRun(device, recording.inputs, lasting=recording.lasting, graph=graph)
                run.repairs.fixed = recording.fixed
                run.homes = _by_storage(slot.entry for slot in recording.slots.all)
                _outgoing((run.call(function, args, kwargs), edits()), run)
                _copy_home(recording.copied)
    finally:
        recording.effects.restore()
    changes = compare(recording.log, run.operators.log, by_address=True)
    if findings := [*run.operators.findings, *changes]:
        raise Refusal(*findings)
    findings, is_same = recording.graph.compare(graph)
    if findings:
        raise Refusal(*findings)
    return is_same
