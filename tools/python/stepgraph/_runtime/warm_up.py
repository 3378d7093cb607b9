"""An eager call, and what is learned from it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .arguments import Call, bindings_of, edits_of
from .body_run import BodyRun
from .device import Device, Watch
from .findings import Finding, Refusal, here, is_users, site_of
from .nesting import map_leaves, refill, tensors_of
from .ranks.groups import is_distributed
from .state.attributes import instance_dict
from .state.effects import sort_effects
from .state.guards import Guards
from .state.reads import Reads
from .state.slots import Slot
from .work.log import Operation, compare


@dataclass
class Observation:
    """It holds none of the tensors that the body bound, so that a capture can take them over."""

    guards: Guards = field(default_factory=lambda: Guards([]))
    slots: list[Slot] = field(default_factory=list)
    born: dict[Slot, Tensor] = field(default_factory=dict)
    """For each slot that got a new tensor, one of its form that has no memory."""
    changes: dict[Hashable, Finding] = field(default_factory=dict)
    log: list[Operation] = field(default_factory=list)
    generators: list[torch.Generator] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    waits: list[Finding] = field(default_factory=list)
    optimizers: list[torch.optim.Optimizer] = field(default_factory=list)
    ddps: list[Any] = field(default_factory=list)
    is_settled: bool = True
    asks_about_capture: bool = False
    is_forward_only: bool = False
    """Its results have an autograd graph, and it has no backward pass."""

    def own_waits(self) -> list[Finding]:
        """Those in the program's own lines. A library may skip its own when it is captured."""
        return [wait for wait in self.waits if is_users(wait.frames)]

    def waits_from(self, stop: Finding) -> list[Finding]:
        """Those that a capture which ended at `stop` did not reach."""
        sites = [site_of(wait.frames) for wait in self.waits]
        is_wait = site_of(stop.frames) in sites
        return self.waits[sites.index(site_of(stop.frames)) :] if is_wait else self.own_waits()


def own_results(result: Any, made: dict[int, Tensor] | None = None) -> Any:
    """With detached copies of its tensors. `made` has some of those already, by each one's id."""
    copies = made or {}

    def own(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and id(leaf) not in copies:
            copies[id(leaf)] = leaf.detach().clone()
        return copies.get(id(leaf), leaf)

    return map_leaves(result, own)


def _observe(run: BodyRun, reads: Reads, device: Device) -> Observation:
    effects = sort_effects(reads, device.device)
    seen = Observation(effects.guards(), effects.slots, {}, effects.changes, run.operators.log)
    seen.generators = list(run.operators.generators.values())
    seen.findings = [*effects.findings, *run.operators.findings]
    seen.ddps = list(run.wrappers.ddps)
    seen.waits, seen.asks_about_capture = run.operators.waits, reads.asks_about_capture
    addresses: set[int] = set()
    for slot, tensor in effects.born.items():
        finding = effects.changes[slot.place.identity]
        if tensor.numel() > 0 and tensor.data_ptr() in addresses:
            consequence = "the step keeps this tensor in two places, and a replay would keep two"
            seen.findings.append(finding._replace(consequence=consequence, help="assign a clone"))
        addresses.add(tensor.data_ptr())
        seen.born[slot] = torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
        )
        if tensor.retains_grad:
            consequence, fix = "a replay's tensor has no grad", "keep its gradient from a hook"
            seen.findings.append(finding._replace(consequence=consequence, help=fix))
        elif tensor.requires_grad and not run.operators.has_passed(tensor.grad_fn):
            consequence = "a backward pass outside the step could not go through a replay's tensor"
            fix = "detach the tensor, or run the backward pass inside the step"
            seen.findings.append(finding._replace(consequence=consequence, help=fix))
        elif tensor.grad_fn is not None:
            slot.place.write(tensor.detach())  # As a replay will leave it.
    return seen


def _argument_hazards(
    call: Call, bindings: list[Any], originals: list[Any], edited: list[Any], reads: Reads
) -> Iterator[Finding]:
    """A replay works on copies of the arguments, and writes only their values back."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.tensors):
        message = "an argument of the step is part of an autograd graph"
        consequence = "a replay would pass no gradient back to it"
        fix = "detach it, or compute it inside the step"
        yield Finding("outside-dependency", message, consequence, fix, here())
    if bindings != list(map(bindings_of, call.tensors)):
        message = "the step changes the shape, the memory or an attribute of an argument"
        fix = "make a new tensor, as in x = x.squeeze(), or write to it, as in x.copy_(y)"
        yield Finding("changing-work", message, "a replay would not", fix, here())

    def tables(containers: list[Any]) -> set[int]:
        return {id(table) for it in containers for table in (it, instance_dict(it) or it)}

    passed, changed = tables(originals), tables(edited)
    for place, first in reads.places.values():
        if id(place.owner) in changed or (id(place.owner) in passed and not place.holds(first)):
            message = f"the step changes {place.name}, which it also has through an argument"
            consequence = "it works on a copy of the argument, so the two would part"
            fix = "reach it in one way only"
            yield Finding("changing-address", message, consequence, fix, place.frames)
            return


def warm_up(
    device: Device,
    function: Callable[..., Any],
    call: Call,
    is_traced: bool,
    watch: Watch | None,
    on_groups: Callable[[list[Any]], None],
) -> tuple[Any, Observation]:
    """`on_groups` is given the process groups that it used, also if it raises."""
    reads = Reads(device.device, call.tensors) if is_traced else None
    copies: list[tuple[Any, Any]] = []
    args, kwargs = call.rebuilt(call.tensors, copies)
    edits, bindings = edits_of(copies), list(map(bindings_of, call.tensors))
    # All ranks must learn of a group in the same call, whether or not they trace it.
    run = BodyRun(device, call.tensors, reads, set() if is_distributed() else None, watch=watch)
    try:
        with device.warming(watch):
            result = run.call(function, args, kwargs)
        seen = _observe(run, reads, device) if reads else Observation()
        if reads is not None:
            originals, edited = [it for it, _ in copies], [copies[i][0] for i, _ in edits()]
            seen.findings += _argument_hazards(call, bindings, originals, edited, reads)
            has_graph = any(tensor.grad_fn is not None for tensor in tensors_of(result))
            seen.is_forward_only = has_graph and not reads.touches_gradients
    finally:
        for index, items in edits():
            refill(copies[index][0], items)
        run.finish()
        on_groups(run.operators.groups)
    seen.is_settled = run.repairs.is_settled and run.wrappers.is_settled
    seen.optimizers = run.repairs.optimizers
    return own_results(result), seen


def judge(earlier: Observation, seen: Observation, watch: Watch | None) -> None:
    """Raises Refusal if the last two calls show that a capture would be wrong."""
    changes = compare(earlier.log, seen.log)
    if seen.waits:  # Work may follow from what was read, and a capture may skip both.
        changes = [change for change in changes if change.rule != "changing-work"]
    findings = [*seen.findings, *changes]
    if not findings and watch is not None:
        findings = watch.findings()
    # A capture that stops halfway may leave more behind than can be put back.
    if findings or (seen.own_waits() and not seen.asks_about_capture):
        raise Refusal(*findings, *seen.own_waits())
