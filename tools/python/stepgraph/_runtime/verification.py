"""Compares a replay with an eager run from the same state, and leaves that state as it was."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import VerifyError
from .arguments import Call
from .body_run import BodyRun
from .device import Device
from .nesting import tensors_of
from .recording import Recording
from .state.slots import UNCHANGED, bound
from .tensors import inner_tensors, without_repeats

_SPREADS = 4  # Two runs understate how far a third may lie.

Outcome = list[tuple[str, Tensor | None]]


def _copy(tensor: Any) -> Tensor | None:
    return tensor.detach().to("cpu", copy=True) if isinstance(tensor, Tensor) else None


def _distance(a: Tensor | None, b: Tensor | None) -> float:
    if a is None or b is None or a.shape != b.shape:
        return 0 if a is b else float("inf")
    differs = (a != b) & ~(a.isnan() & b.isnan())
    wide = torch.complex128 if a.is_complex() else torch.float64
    gaps = (a[differs].to(wide) - b[differs].to(wide)).abs().nan_to_num(float("inf"))
    return float(gaps.max()) if gaps.numel() else 0


class _Trial:
    def __init__(self, device: Device, call: Call, recording: Recording) -> None:
        slots = recording.slots.all
        named = [(seen.name, seen.tensor) for seen in recording.effects.tensors]
        named += [(f"tensor {i + 1} of the arguments", t) for i, t in enumerate(call.tensors)]
        self._compared = [
            (name, without_repeats(inner.data))
            for name, tensor in named
            for inner in inner_tensors(tensor)
            if inner.layout is torch.strided and not inner.is_meta
        ]
        firsts = [slot.place.read() for slot in slots]
        state = [t for _, t in self._compared] + [t for t in firsts if isinstance(t, Tensor)]
        self._saved = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in state]
        generators = [device.default_generator(), *recording.generators]
        self._generators = [(generator, generator.get_state()) for generator in generators]
        self._slots = [slot.place for slot in slots]
        self._places = [*self._slots, *(place for place, _ in recording.effects.writes)]

    def run(self, action: Callable[[], Any]) -> Outcome:
        try:
            with bound([(place, UNCHANGED) for place in self._places]):
                results = tensors_of(action())
                found = [*self._compared, *((place.name, place.read()) for place in self._slots)]
                found += [(f"result {i + 1}", tensor) for i, tensor in enumerate(results)]
                return [(name, _copy(tensor)) for name, tensor in found]
        finally:
            for tensor, saved in self._saved:
                tensor.data.copy_(saved)
            for generator, state in self._generators:
                generator.set_state(state)


def verify(
    device: Device, function: Callable[..., Any], call: Call, recording: Recording, tolerance: float
) -> None:
    """Host parts are left out on both sides, since they cannot be undone."""

    def eagerly() -> Any:
        run = BodyRun(device, call.tensors)
        run.runs_host_parts = False
        return run.call(function, *call.rebuilt(call.tensors, []))

    def replay() -> Any:
        # Here the old values are held too, in order to be put back.
        recording.slots.vacate()
        return recording.replay(call, is_trial=True)

    for segment in recording.segments:
        with recording.copies as copies:
            segment.feed(copies)  # Now, because what has been sent must not be undone.
    trial = _Trial(device, call, recording)
    first, second, replayed = trial.run(eagerly), trial.run(eagerly), trial.run(replay)
    spreads = [_distance(a, b) for (_, a), (_, b) in zip(first, second, strict=False)]
    if not len(first) == len(second) == len(replayed):
        raise VerifyError("a replay returns another number of tensors than an eager run")
    for (name, expected), (_, actual), spread in zip(first, replayed, spreads, strict=True):
        allowed = _SPREADS * spread
        if expected is not None and expected.is_floating_point() and expected.numel() > 0:
            allowed += tolerance * float(expected.double().abs().nan_to_num(0, 0).max())
        if (distance := _distance(expected, actual)) > allowed or distance == float("inf"):
            raise VerifyError(
                f"{name} differs by up to {distance:g} between a replay and an eager run, and by "
                f"{spread:g} between two eager runs; the call has had no effect",
                tensor=name,
            )
