"""A captured call, and its replay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .arguments import Call
from .body_run import Segment
from .copies import Copies
from .device import Graph
from .findings import Finding, Refusal, here
from .nesting import map_leaves, refill, tensors_of
from .state.effects import Effects
from .state.guards import Guards
from .state.slots import Slot, Slots
from .tensors import storage_key, without_repeats
from .warm_up import own_results
from .work.log import Operation


@dataclass
class Recording:
    graph: Graph
    copies: Copies
    segments: list[Segment]
    inputs: list[Tensor]
    """What the graph has in place of the call's tensors."""
    written_storages: set[int]
    host_actions: list[Callable[[], Any]]
    constants: list[Tensor]
    result: Any
    edits: list[tuple[int, list[Any]]]
    """What the body left in the containers among its arguments that it changed."""
    effects: Effects
    copied: list[Slot]
    """The slots whose new tensors the graph copies to their homes."""
    log: list[Operation]
    generators: list[torch.Generator]
    fixed: set[tuple[int, int, str]]
    notes: set[str]
    unchecked: set[str]

    def __post_init__(self) -> None:
        self.slots = Slots(self.effects.slots)
        self.is_halfway = False
        """A replay has begun, and has not left the state as an eager call would."""
        self._late_guards = Guards(self.effects.late)
        self._written = self.effects.written()
        self._targets = [without_repeats(static) for static in self.inputs]
        # The storages of temporaries are gone, and their keys will be used again.
        state = {int(storage._cdata) for storage in self.effects.storages}
        entries = [slot.entry.memory for slot in self.slots.all if slot.entry]
        self.lasting = state | set(map(storage_key, entries))
        self._written_state = self.lasting & self.written_storages
        self._written_inputs = [
            index
            for index, static in enumerate(self.inputs)
            if storage_key(static) in self.written_storages
        ]
        # What a Triton or extension kernel does with an argument is not known.
        self._returned_inputs = [
            index
            for index, static in enumerate(self.inputs)
            if index in self._written_inputs or (not static.is_cpu and self.graph.may_write(static))
        ]

    def aliasing(self, call: Call) -> list[Finding]:
        """The graph works on copies, so it would miss a change that is made under another name."""
        storages = list(map(storage_key, call.tensors))
        is_shared = not self._written_state.isdisjoint(storages) or any(
            storages.count(storages[index]) > 1 or storages[index] in self.lasting
            for index in self._written_inputs
        )
        if not is_shared:
            return []
        message = "an argument shares its memory with another tensor, and the step changes one"
        consequence = "a replay works on a copy of the argument, so the two would part"
        return [Finding("changing-address", message, consequence, "pass a clone of it", here())]

    def replay(self, call: Call, is_trial: bool = False) -> Any:
        """The slots have been vacated. Raises Refusal if a host part changes what the rest read."""
        with self.copies as copies:
            for to, static, tensor in zip(self._targets, self.inputs, call.tensors, strict=True):
                copies.copy(to, tensor if to is static else without_repeats(tensor))
            self.segments[0].feed(copies)
        for action in self.host_actions:
            action()
        returned = self.slots.copy_in()
        self.is_halfway = True
        for index, segment in enumerate(self.segments):
            if index > 0:
                with copies:
                    segment.feed(copies)
            self.graph.launch(index)
            if segment.then is not None and not is_trial:
                try:
                    segment.then.run()
                except Refusal:
                    raise
                except BaseException:
                    segment.then.end_here()
                    self._write_back(call, returned)
                    raise
                self._check_late_reads()
        self.slots.bind()
        for place, value in self.effects.writes:
            place.write(value)
        self._write_back(call, returned)
        if self.edits and not is_trial:
            self._edit(call)
        if type(self.result) is Tensor:
            return self.result.clone()
        tensors = {id(tensor): tensor for tensor in tensors_of(self.result)}
        with copies:  # It ends first, since a container's own code may read what it is given.
            made = {key: copies.clone(tensor.detach()) for key, tensor in tensors.items()}
        return own_results(self.result, made)

    def _write_back(self, call: Call, returned: list[tuple[Tensor, Tensor]]) -> None:
        torch._C._increment_version(self._written)
        for index in self._returned_inputs:
            returned.append((without_repeats(call.tensors[index]), self._targets[index]))
        for tensor, stand_in in returned:
            tensor.data.copy_(stand_in)
        self.is_halfway = False

    def _check_late_reads(self) -> None:
        if failure := self._late_guards.first_failure():
            place = failure[0]
            raise Refusal(
                Finding(
                    "frozen-value",
                    f"a part that runs on the host changed {place.name}, which the step then reads",
                    "the rest of the graph has the value from before",
                    "pass it on in a tensor or a stepgraph.Value, or read it after the step",
                    place.frames,
                )
            )

    def _edit(self, call: Call) -> None:
        callers = {id(s): t for s, t in zip(self.inputs, call.tensors, strict=True)}
        containers: list[tuple[Any, Any]] = []
        call.rebuilt(call.tensors, containers)
        for index, items in self.edits:
            made = map_leaves(
                items, lambda x: callers[id(x)] if id(x) in callers else own_results(x)
            )
            refill(containers[index][0], made)
