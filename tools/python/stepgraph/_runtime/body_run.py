"""One call of a step's function, with its repairs in place and its observers around it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config as inductor
from torch.optim.lr_scheduler import LRScheduler

from .arguments import edits_of
from .copies import Copies
from .deferred_part import DeferredPart, rebindings, shared_places
from .device import Device, Graph, Watch
from .events import events_checked
from .findings import Finding, here
from .host_parts import running, schedulers_as_parts
from .nesting import is_plain, leaves_of, map_leaves, tensors_of
from .optimizers.repair import Repairs
from .part_checks import Closure, passes_back
from .patches import replaced
from .ranks.wrappers import Wrappers
from .rewinds import Rewinds
from .state.reads import Reads
from .state.slots import Home
from .state.tracer import Tracer
from .state.undo import modes_put_back
from .tensors import storage_key
from .work.host_reads import read_of_value
from .work.operators import Operators

# A run replaces attributes of PyTorch's classes.
_turn = threading.RLock()


@dataclass
class Segment:
    feeds: list[Callable[[Copies], None]] = field(default_factory=list)
    then: DeferredPart | None = None

    def feed(self, copies: Copies) -> None:
        for feed in self.feeds:
            feed(copies)


class BodyRun:
    """`reads` has the host state traced. `lasting` has the operators logged without that."""

    def __init__(
        self,
        device: Device,
        inputs: list[Tensor],
        reads: Reads | None = None,
        lasting: set[int] | None = None,
        graph: Graph | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.inputs = inputs
        self._reads = reads
        self._graph = graph
        self._watch = watch
        self._lasting = reads.storages if reads is not None else lasting
        self._has_host_inputs = any(tensor.device != device.device for tensor in inputs)
        self._tracer = Tracer(reads, device.device) if reads is not None else None
        known = self._lasting if self._lasting is not None else set()
        self.operators = Operators(device, inputs, reads, known, graph)
        unseen = self._tracer.paused if self._tracer else nullcontext
        self.repairs = Repairs(device, reads, unseen, graph is not None)
        self.wrappers = Wrappers(device, self._outside, graph is not None)
        self.rewinds = Rewinds(device.device)
        self._closures: list[Closure] = []
        self._device = device.device
        self.segments = [Segment(self.repairs.feeds)]
        self.runs_host_parts = graph is None
        self.homes: dict[int, Home] = {}
        """By storage: those that places are bound to for a capture."""

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with ExitStack() as scope:
            scope.enter_context(_turn)
            # On one thread the tracer sees hooks too, and cuBLAS needs one workspace.
            scope.enter_context(torch.autograd.set_multithreading_enabled(False))
            # A cast that an autocast around the step has cached must not be taken for a constant.
            torch.clear_autocast_cache()
            scope.callback(torch.clear_autocast_cache)
            # Under mode="reduce-overhead", compiled code would launch graphs of its own.
            scope.enter_context(inductor.patch({"triton.cudagraph_capture_sizes": ()}))
            scope.enter_context(schedulers_as_parts())
            scope.enter_context(self.repairs.installed())
            scope.enter_context(self.wrappers.installed())
            if self._reads is not None:
                scope.enter_context(self.rewinds.installed())
                scope.enter_context(events_checked(self._reads, self))
            if self._graph is not None:
                scope.enter_context(modes_put_back())
            if self._lasting is not None:
                scope.callback(self._settle_host_writes)
                self._observe_operators(scope)
            scope.callback(setattr, running, "body", running.body)
            running.body = self
            if self._reads is not None:
                self._reads.see(function, "the step")
            with self._tracer.tracing() if self._tracer else nullcontext():
                result = function(*args, **kwargs)
        self._check_outgoing("the step's result", result)
        self.operators.findings += self.wrappers.findings() + self.rewinds.findings
        while self._closures:
            self.operators.findings += self._closures.pop().findings()
        return result

    def finish(self) -> None:
        """Lets go of the tensors that the run saw, now and not when the collector finds it."""
        self.inputs, self.homes = [], {}
        if self._reads is not None:
            self._reads.clear()

    def _settle_host_writes(self) -> None:
        self.operators.findings += self.operators.host_writes.settle()

    def _observe_operators(self, scope: ExitStack) -> None:
        # With this, torch.tensor(x, device=...) makes its copy where a mode can see it.
        scope.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        scope.enter_context(self.operators)
        for name in ("tolist", "numpy") if self._has_host_inputs else ():
            scope.enter_context(replaced(Tensor, name, self._noticing(getattr(Tensor, name))))

    def _noticing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """On the host, these read a tensor through no operator."""

        def read(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            if running.body is self and self.operators.host.varies(tensor):
                self.operators.wait(read_of_value("an argument's values"))
            return method(tensor, *args, **kwargs)

        return read

    def _check_outgoing(self, what: str, values: Any) -> None:
        """A replay hands on the plain values and the objects that the capture saw."""
        if self._lasting is None:
            return
        leaves = list(leaves_of(values))
        self.operators.note(what, [("a value", leaf) for leaf in leaves])
        for leaf in leaves:
            is_new = self._reads is not None and not self._reads.is_lasting(leaf)
            if is_new and not (isinstance(leaf, Tensor) or is_plain(leaf)):
                self.operators.findings.append(
                    Finding(
                        "frozen-value",
                        f"{what} holds a {type(leaf).__name__} that the step made",
                        "a replay runs no Python, so it could not make another",
                        "use tensors and plain values, in tuples, lists, dicts or dataclasses",
                        here(),
                    )
                )

    @contextmanager
    def _outside(self) -> Iterator[None]:
        with ExitStack() as scope:
            if self._tracer is not None:
                scope.enter_context(self._tracer.paused())
            if self._watch is not None:
                scope.enter_context(self._watch.muted())
            scope.enter_context(torch.utils._python_dispatch._disable_current_modes())
            scope.callback(setattr, running, "body", self)
            running.body = None
            yield

    def host_part(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._outside():
            return self._host_part(function, args, kwargs)

    def _host_part(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__qualname__", type(function).__name__)
        self._check_outgoing(f"the call of {name}", (args, kwargs))
        self._settle_host_writes()
        if self._reads is not None:
            self._reads.late = self._reads.late or set()
            self._closures.append(Closure(name, function, self._reads, here()))
            self.rewinds.begin_segment()
            on_host = [t for t in tensors_of((args, kwargs)) if t.device != self._device]
            self.operators.lent.update((storage_key(tensor), tensor) for tensor in on_host)
        is_scheduler = bool(args) and isinstance(args[0], LRScheduler)
        self.repairs.follows_scheduler |= is_scheduler
        places = [] if self._reads is None or is_scheduler else shared_places(self._reads)
        self.repairs.notes.add(f"{name}: runs on the host in every call")
        if self._graph is not None:
            self._defer(name, function, (args, kwargs), places)
        if not self.runs_host_parts:
            return None
        containers: list[tuple[Any, Any]] = []
        map_leaves((*args, *kwargs.values()), lambda leaf: leaf, containers)
        edits = edits_of([(it, it) for it, _ in containers])
        result = function(*args, **kwargs)
        self.operators.findings += rebindings(name, places, here())
        if result is not None or edits():
            how = (
                "returns a value" if result is not None else "changes a container that it is given"
            )
            self.operators.findings.append(passes_back(name, how, here()))
        return result

    def _defer(
        self, name: str, function: Callable[..., Any], arguments: Any, places: list[Any]
    ) -> None:
        assert self._graph is not None
        if self._reads is not None:
            part = DeferredPart(name, function, arguments, places, self._reads, self.homes)
            self.operators.used.update(part.storages)
            self.segments[-1].then = part
        self.repairs.feeds = []
        self.segments.append(Segment(self.repairs.feeds))
        self._graph.split()
