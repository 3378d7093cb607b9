"""Sees every operator of a run: logs it, stops it if a graph cannot hold it, or repairs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..device import Device, Graph
from ..findings import Finding, Refusal, here
from ..nesting import is_plain, tensors_of
from ..ranks.groups import group_of, why_not_capturable
from ..state.reads import Reads
from ..tensors import address_of, blank_like, storage_key
from . import host_reads
from .host_work import HostWork
from .host_writes import HostWrites, changed_on_host
from .log import Operation, frozen
from .schemas import Schema, schema_of

aten = torch.ops.aten
# These take host tensors by copying them to the device.
_UPLOADING = (aten._to_copy, aten.copy_, aten.index, *host_reads.PUTS)
_FAKE = torch._C._TorchDispatchModeKey.FAKE


def _replace(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, (list, tuple)):
        return [_replace(item, convert) for item in value]
    return convert(value) if isinstance(value, Tensor) else value


class Operators(TorchDispatchMode):
    """With a `graph`, the run is a capture. An audit has no `reads`, and is told what lasts."""

    supports_higher_order_operators = True

    def __init__(
        self,
        device: Device,
        inputs: list[Tensor],
        reads: Reads | None,
        lasting: set[int],
        graph: Graph | None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self._reads = reads
        self._lasting = lasting
        self._graph = graph
        self._made_by_device: dict[int, Tensor] = {}
        self.host = HostWork(tensor for tensor in inputs if tensor.device != device.device)
        self.host_writes = HostWrites(graph is not None)
        self.log: list[Operation] = []
        self.used: set[int] = set()
        self.written: set[int] = set()
        self.generators: dict[int, torch.Generator] = {}
        self.groups: list[Any] = []
        self.constants: list[Tensor] = []
        self._nodes_run: set[int] = set()
        self.lent: dict[int, Tensor] = {}
        """By storage: the tensors on the host that a host part was given."""
        self.findings: list[Finding] = []
        self.waits: list[Finding] = []
        """The reads of an eager run. Code may skip them when it is captured."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise torch.compile is switched off, for good.

    def has_passed(self, node: Any) -> bool:
        """Whether a backward pass has run through this part of an autograd graph."""
        pending, seen = [node], set()
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                if node._sequence_nr() in self._nodes_run:
                    return True
                seen.add(node)
                pending += [before for before, _ in node.next_functions]
        return False

    def wait(self, finding: Finding) -> None:
        if self._graph is not None:
            raise Refusal(*self.findings, finding)
        self.waits.append(finding)

    def note(self, name: str, arguments: list[tuple[str, Any]]) -> None:
        """Logs something whose plain `arguments` a replay would freeze."""
        forms, values, addresses = [], [], []
        for key, value in arguments:
            if not isinstance(value, Tensor):
                values.append((key, value if is_plain(value) else frozen(value)))
                continue
            forms.append((value.shape, value.dtype))
            storage = storage_key(value)
            if value.device == self._device.device:
                addresses.append(address_of(value) if storage in self._lasting else 0)
            elif value.is_cpu and not self.host.varies(value):
                values.append((key, None if storage in self._made_by_device else frozen(value)))
        frames = here() if self._reads is not None else ()
        form = (*forms, len(values))
        self.log.append(Operation(name, form, tuple(values), tuple(addresses), frames))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_fake = torch._C._get_dispatch_mode(_FAKE) is not None  # DTensor works out shapes so.
        if is_fake or not isinstance(operator, torch._ops.OpOverload):
            return operator(*args, **kwargs)
        if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # The subclass goes first, and its own operators come here.
        schema = schema_of(operator)
        if schema.is_composite:
            with self:
                key = torch._C.DispatchKey.CompositeImplicitAutograd
                return operator._op_dk(key, *args, **kwargs)
        arguments = schema.arguments(args, kwargs)
        named = [(name, value) for name, value in arguments if isinstance(value, Tensor)]
        tensors = [tensor for _, tensor in named]
        written = [tensor for name, tensor in named if name in schema.written]
        self._see(schema, arguments, tensors, written)
        if (group := group_of(operator, arguments)) is not None:
            self._collective(operator, group, tensors)
        device, target = self._device.device, kwargs.get("device")
        sources = {tensor.device for tensor in tensors}
        stays_here = sources == {device} and target in (None, device)
        if not stays_here:
            kinds = {source.type for source in sources} | {target.type if target else "cpu"}
            if device.type not in kinds or not (tensors or target):
                return self._on_host(operator, args, kwargs, tensors, written)
        if schema.may_wait or not stays_here:
            self._check(operator, args, kwargs, tensors, written)
        if schema.is_logged:
            self.note(schema.name, arguments)
        if not sources <= {device}:
            args = _replace(args, partial(self._to_device, operator, args))
        result = operator(*args, **kwargs)
        if isinstance(result, (tuple, list)):  # Attention returns its seed on the host, for one.
            on_host = [t for t in tensors_of(result) if t.device != device]
            self._made_by_device.update((storage_key(tensor), tensor) for tensor in on_host)
        return result

    def _see(self, schema: Schema, arguments: Any, tensors: Any, written: Any) -> None:
        self.used.update(map(storage_key, tensors))
        self.written.update(map(storage_key, written))
        if self.lent and not self.lent.keys().isdisjoint(map(storage_key, tensors)):
            message = "the step uses a tensor on the host that a host part was given"
            consequence = "a replay sends it to the device before that part has run"
            fix = "move it to the device first, or call that function before the step"
            self._refuse(Finding("frozen-value", message, consequence, fix, here()))
        for _, value in arguments:
            if isinstance(value, torch.Generator) and value.device.type == self._device.device.type:
                self.generators[value._cdata] = value  # type: ignore[attr-defined]
        if self._reads is not None:
            self._reads.touches_gradients |= torch._C._current_graph_task_id() != -1
            node = torch._C._current_autograd_node()
            if node is not None and not hasattr(node, "variable"):
                self._nodes_run.add(node._sequence_nr())
            for tensor in tensors:
                self._reads.see(tensor, f"a tensor that {schema.name} is given")

    def _refuse(self, finding: Finding) -> None:
        self.findings.append(finding)
        if self._graph is not None:
            raise Refusal(*self.findings)

    def _collective(self, operator: Any, group: Any, tensors: list[Tensor]) -> None:
        self.groups += [] if group in self.groups else [group]
        if why_not := why_not_capturable(operator, group, tensors, self._device):
            message = f"a graph cannot hold this {operator.overloadpacket.__name__.strip('_')}"
            fix = "move it out of the step, or into a function that is marked with stepgraph.eager"
            self._refuse(Finding("outside-dependency", message, why_not, fix, here()))

    def _on_host(self, operator: Any, args: Any, kwargs: Any, tensors: Any, written: Any) -> Any:
        lasting = [tensor for tensor in written if storage_key(tensor) in self._lasting]
        if not any(map(self.host.varies, tensors)):
            for tensor in lasting:
                self.host_writes.note(tensor)
            return operator(*args, **kwargs)
        if lasting:
            self._refuse(changed_on_host(here()))
        if host_reads.returns_value(operator):
            self.wait(host_reads.read_of_value("an argument's values"))
        elif host_reads.has_shape_from_values(operator, args, kwargs):
            self.wait(host_reads.read_of_shape(operator))
        return self.host.run(operator, args, kwargs, written, self._is_as_between_calls)

    def _is_as_between_calls(self, tensor: Tensor) -> bool:
        return storage_key(tensor) in self._lasting and not self.host_writes.has(tensor)

    def _check(self, operator: Any, args: Any, kwargs: Any, tensors: Any, written: Any) -> None:
        device, target = self._device.device, kwargs.get("device")
        places = {tensor.device for tensor in tensors} | {target or device}
        if any(p.type == device.type and p.index not in (None, device.index) for p in places):
            message = f"{operator.overloadpacket.__name__} uses another device than {device}"
            consequence = "the step's graph holds the work of one device"
            fix = "make a Step for each device, and call each with its device current"
            self._refuse(Finding("wrong-device", message, consequence, fix, here()))
        is_download = operator is aten._to_copy.default and (target or device).type != device.type
        is_download |= any(tensor.device.type != device.type for tensor in written)
        if is_download or host_reads.returns_value(operator):
            self.wait(host_reads.read_of_value("a tensor's values"))
        elif host_reads.has_shape_from_values(operator, args, kwargs):
            self.wait(host_reads.read_of_shape(operator))

    def _to_device(self, operator: Any, args: Any, tensor: Tensor) -> Tensor:
        """What a capture is given in place of `tensor`, since it cannot wait for a copy."""
        if not tensor.is_cpu or storage_key(tensor) in self._made_by_device:
            return tensor
        uploads = operator.overloadpacket in _UPLOADING
        if not self.host.varies(tensor):
            is_number = host_reads.is_masked_fill(operator, args) and tensor is args[2]
            if self._graph is None or not uploads or is_number:
                return tensor
            self.constants.append(self._graph.constant(tensor))
            return self.constants[-1]
        if not (uploads or tensor.dim() == 0) or host_reads.is_masked_fill(operator, args):
            self.wait(host_reads.read_of_value("an argument's values"))
        if self._graph is None:
            return tensor
        twin = self._graph.constant(blank_like(tensor))
        self.host.actions.append(partial(self._device.upload, twin, tensor))
        return twin
