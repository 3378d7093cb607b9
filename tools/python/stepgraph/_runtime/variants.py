"""A Step's variants: one for each signature of arguments and state of the host."""

from collections import deque
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

from torch import Tensor

from .._native import core
from .arguments import Call
from .device import Watch
from .findings import Finding, Refusal, here
from .nesting import is_plain
from .recording import Recording
from .state.guards import Guards
from .state.places import Place, show
from .warm_up import Observation

Failure = tuple[Place, Any]

_FEWEST_IN_A_ROW = 8
_CALLS_THAT_PAY_FOR_A_CAPTURE = 32


class Variant:
    def __init__(self, call: Call, phase: Any, number: int, serial: int, is_cold: bool) -> None:
        self.serial = serial
        self.signature = call.signature
        self.description = call.describe()
        self._objects = call.objects
        self.phase = phase
        self.first_call = self.last_call = number
        self.must_be_eager = call.must_be_eager
        self.is_cold = is_cold
        """It is too early to trace, because first uses change a great deal."""
        self.guards = Guards([])
        self.seen = Observation()
        self.earlier = Observation()
        self.watch: Watch | None = None
        self.recording: Recording | None = None
        self.needs_warm_up = False
        """Because another rank does."""

    def next_phase(self) -> Any:
        return core().Phase.warm_up if self.needs_warm_up else self.phase.next()

    def drop_graph(self) -> None:
        self.recording = None
        self.phase.set_has_graph(False)

    def vacate(self) -> bool:
        """Frees what a replay overwrites. Returns whether a tensor moved, which guards may see."""
        if self.recording is None or not self.recording.slots.vacate():
            return False
        if self.recording.slots.is_any_lost():
            self.drop_graph()  # Its guards keep the lost home, for the next to see.
        return True


def _other_arguments(before: Variant, call: Call) -> Finding:
    now = call.describe()
    name = next((key for key in now if now[key] != before.description.get(key)), "")
    if name.startswith(("the shape", "the length")):
        fix = "pad to a few sizes, or raise max_variants"
    else:
        fix = "pass a number in a tensor or a stepgraph.Value, and data in tensors"
    seen = f"seen: {before.description.get(name, 'none')}, {now[name]}; " if name else ""
    message = f"{name or 'the layout of the arguments'} keeps changing"
    return Finding("changing-work", message, seen + "each needs a graph of its own", fix, here())


def _other_state(before: Variant, failure: Failure) -> Finding:
    place, expected = failure
    if place.identity in before.seen.changes:
        return before.seen.changes[place.identity]
    is_shown = is_plain(expected) and not place.is_probe
    seen = f"seen: {show(expected)}, {show(place.read())}; " if is_shown else ""
    return Finding(
        "changing-address" if isinstance(expected, Tensor) else "frozen-value",
        f"{place.name} keeps changing between calls",
        seen + "each change needs a new capture",
        "pass a tensor as an argument or copy into it, and keep a number in a stepgraph.Value",
        place.frames,
    )


def _other_rank() -> Finding:
    return Finding(
        "changing-work",
        "the combination of the ranks' arguments and states keeps changing",
        "all ranks must replay the same capture, so each combination needs its own",
        "give all ranks the same shapes in a call, or raise max_variants",
        here(),
    )


class Variants:
    def __init__(self, most: int, new_phase: Callable[[], Any]) -> None:
        self.next_serial = 0
        self._most = most
        self._new_phase = new_phase
        self._by_signature: dict[Hashable, list[Variant]] = {}
        self._in_a_row = max(most, _FEWEST_IN_A_ROW)
        self._births: deque[int] = deque(maxlen=2 * self._in_a_row)
        self.last: Variant | None = None
        self.causes: deque[str] = deque(maxlen=3)
        """Why the latest variants were made."""

    def all(self) -> list[Variant]:
        return [variant for alike in self._by_signature.values() for variant in alike]

    def fitting(self, call: Call, most: int | None = None) -> list[Variant]:
        """Latest first. Those that have a graph are ready to be replayed."""
        while True:
            alike = self._by_signature.get(call.signature, ())
            found = list(islice((v for v in alike if v.guards.first_failure() is None), most))
            if not any(variant.vacate() for variant in found):
                return found

    def select(self, call: Call, number: int) -> Variant:
        found = self.fitting(call, most=1)
        return self.use(found[0], number) if found else self.add(call, number)

    def use(self, variant: Variant, number: int) -> Variant:
        alike = self._by_signature[variant.signature]
        alike.insert(0, alike.pop(alike.index(variant)))
        variant.last_call, self.last = number, variant
        return variant

    def add(self, call: Call, number: int) -> Variant:
        """Raises Refusal if variants do not last."""
        is_cold = call.signature not in self._by_signature
        if self.last is not None:
            cause = self._cause(self.last, call)
            if self._is_churning(number):
                raise Refusal(cause, *self.last.seen.findings, *self.last.seen.own_waits())
            self.causes.append(cause.message.replace("keeps changing", "changed"))
        if len(self.all()) >= self._most:
            self.drop(min(self.all(), key=lambda variant: variant.last_call))
        self._births.append(number)
        variant = Variant(call, self._new_phase(), number, self.next_serial, is_cold)
        self.next_serial += 1
        self._by_signature.setdefault(call.signature, []).append(variant)
        return self.use(variant, number)

    def _cause(self, last: Variant, call: Call) -> Finding:
        alike = self._by_signature.get(call.signature)
        if not alike:
            return _other_arguments(last, call)
        failures = [variant.guards.first_failure() for variant in alike]
        return (
            _other_state(alike[0], failures[0]) if failures[0] and all(failures) else _other_rank()
        )

    def _is_churning(self, number: int) -> bool:
        births, row = self._births, self._in_a_row
        if len(births) >= row and number - births[-row] == row:
            return True
        is_full = len(births) == births.maxlen
        return is_full and number - births[0] < len(births) * _CALLS_THAT_PAY_FOR_A_CAPTURE

    def start_again(self, variant: Variant) -> None:
        """After a call that did work once, as an optimizer makes its state."""
        alike = self._by_signature[variant.signature]
        alike.append(alike.pop(alike.index(variant)))  # With no guards, it would hide the others.
        variant.phase, variant.guards, variant.watch = self._new_phase(), Guards([]), None

    def drop(self, variant: Variant) -> None:
        alike = self._by_signature[variant.signature]
        alike.remove(variant)
        if not alike:
            del self._by_signature[variant.signature]

    def drop_outdated(self, newer: Variant) -> None:
        """Those that hold an object which has been replaced, such as an optimizer's old state."""
        for variant in self.all():
            if variant.last_call < newer.first_call and variant.guards.holds_replaced_object():
                self.drop(variant)
