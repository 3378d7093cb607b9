"""Streams, pools and captures. Elsewhere only copies.py and order/ use CUDA directly."""

import gc
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .. import _memory, _shared_state
from .._errors import UsageError
from .._native import core
from .._step import step
from .device import Graph, Layout, Watch
from .findings import Finding
from .order import allocations
from .order.arrangement import Arrangement
from .order.declarations import Declarations
from .tensors import blank_like, ordinary_tensors, without_repeats

_HELP = {
    "legacy-stream": "launch it on PyTorch's current stream",
    "escaped-work": "make that stream wait for the current one first, and the reverse afterwards",
    "frozen-value": "pass it in a tensor, such as a stepgraph.Value",
    "pageable-copy": "make the copy outside the step, or pass the tensor as an argument",
}

# By device: the stream of the last call. Steps share memory, so their calls must not overlap.
_last_streams: dict[int, torch.cuda.Stream] = {}


def _findings(plain: list[Any]) -> list[Finding]:
    return [
        Finding(rule, message, consequence, _HELP.get(rule, fix), tuple(frames))
        for rule, message, consequence, fix, frames in plain
    ]


def _new_stream(index: int, follows_legacy_stream: bool = False) -> torch.cuda.Stream:
    with torch.cuda.device(index):
        torch.cuda.current_stream().query()  # Makes the device's context current on this thread.
        return torch.cuda.ExternalStream(core().make_stream(follows_legacy_stream), index)


@cache
def _warm_up_stream(index: int) -> torch.cuda.Stream:
    """Beside it a launch on the legacy stream stands out, and still runs in order."""
    return _new_stream(index, follows_legacy_stream=True)


@cache
def _upload_stream(index: int) -> torch.cuda.Stream:
    return _new_stream(index)


@contextmanager
def _detour(stream: torch.cuda.Stream) -> Iterator[None]:
    current = torch.cuda.current_stream()
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        current.wait_stream(stream)


class _Watch:
    def __init__(self) -> None:
        self.log = core().CallLog()

    @contextmanager
    def muted(self) -> Iterator[None]:
        self.log.mute(True)
        try:
            yield
        finally:
            self.log.mute(False)

    def findings(self) -> list[Finding]:
        return _findings(self.log.hazards())


class _Graph:
    def __init__(
        self, owner: "CudaDevice", pool: Any, generators: Sequence[Any], is_audit: bool
    ) -> None:
        self._owner = owner  # While this lives, its process group can reach it through there.
        self._index = owner.device.index
        self.pool = pool
        self._generators = generators
        self._is_audit = is_audit
        self._segments: list[torch.cuda.CUDAGraph] = []
        self._is_open = self.has_failed = False
        self._sizes: list[int] = []
        self._model: Any = None
        self._arrangements: dict[int, Arrangement] = {}
        self._why_in_order = "reorder=False"
        self.nodes = self._longest_chain = 0

    def begin(self) -> None:
        with ordinary_tensors():
            segment = torch.cuda.CUDAGraph(keep_graph=True)
            for generator in self._generators:
                segment.register_generator_state(generator)
            # Relaxed, so that a loader's thread can pin memory, and constants can be uploaded.
            try:
                segment.capture_begin(self.pool, capture_error_mode="relaxed")
            except RuntimeError:
                self.has_failed = True
                raise
        self._is_open = True
        self._segments.append(segment)

    def end(self) -> None:
        self._is_open = False
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")
                self._segments[-1].capture_end()
        except RuntimeError:
            self.has_failed = True
            raise

    def _recover(self) -> None:
        """When a capture fails, PyTorch leaves its allocator and generators inside it."""
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._index, self.pool)
            torch._C._cuda_releasePool(self._index, self.pool)
        empty = _Graph(self._owner, torch.cuda.graph_pool_handle(), self._generators, True)
        with suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            empty.begin()
            empty._segments[0].capture_end()

    def abandon(self) -> None:
        if self._is_open:
            with suppress(RuntimeError):
                self.end()
        if self.has_failed:
            self._recover()
        self._arrangements.clear()
        self._segments.clear()

    def read(self) -> None:
        self._model = core().Capture([segment.raw_cuda_graph() for segment in self._segments])
        self._sizes = self._model.sizes()
        self.nodes, self._longest_chain = sum(self._sizes), self._model.longest_chain()

    def declare(self, declarations: Declarations | None) -> None:
        allocated = declarations.allocated() if declarations is not None else None
        if declarations is None or allocated is None:
            self._why_in_order = "the allocator's history does not show all temporaries"
            return
        noted = declarations.nodes, declarations.operations, allocated
        for index, segment in enumerate(self._segments):
            if self._sizes[index] > 0:
                self._arrangements[index] = Arrangement(segment, *noted)

    def layout(self) -> Layout:
        parts = self._arrangements.values()
        return Layout(
            self._longest_chain - sum(part.shortening for part in parts),
            [part.order for part in parts] or [f"as captured, since {self._why_in_order}"],
            [barrier for part in parts for barrier in part.barriers],
        )

    def take_warnings(self) -> list[str]:
        return [part.warnings.pop() for part in self._arrangements.values() if part.warnings]

    def split(self) -> None:
        self.end()
        self.begin()

    def constant(self, host: Tensor) -> Tensor:
        # The copy is meant to run once, beside the capture.
        with (
            torch.cuda.stream(_upload_stream(self._index)),
            step("stepgraph:allow:escaped-work"),
            step("stepgraph:allow:pageable-copy"),
        ):
            made = blank_like(host, torch.device("cuda", self._index))
            if not self._is_audit:  # Its graph never runs, and the copy would wait.
                without_repeats(made).copy_(without_repeats(host))
        return made

    def findings(self) -> list[Finding]:
        return _findings(self._model.hazards())

    def reaches(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        return bool(self._model.reaches(storage.data_ptr(), storage.nbytes()))

    def may_write(self, tensor: Tensor) -> bool:
        answers = (part.may_write(tensor.untyped_storage()) for part in self._arrangements.values())
        return self.reaches(tensor) and (not self._arrangements or any(answers))

    def compare(self, later: Graph) -> tuple[list[Finding], bool]:
        assert isinstance(later, _Graph)
        differences, is_same = self._model.compare(later._model)
        return _findings(differences), is_same

    def instantiate(self) -> None:
        for segment, size in zip(self._segments, self._sizes, strict=True):
            if size > 0:
                segment.instantiate()

    def launch(self, segment: int) -> None:
        if arrangement := self._arrangements.get(segment):
            arrangement.launch()
        elif self._sizes[segment] > 0:
            self._segments[segment].replay()


class CudaDevice:
    def __init__(self, tag: str | None, reorders: bool) -> None:
        self._index = torch.cuda.current_device()
        self.device = torch.device("cuda", self._index)
        self.unchecked: set[str] = set()
        self._tag = tag
        self._reorders = reorders
        self._part: Any = None
        self._graphs: weakref.WeakSet[_Graph] = weakref.WeakSet()
        self._failed_pools: set[Any] = set()
        """The allocator of pinned memory takes these to be in a capture for good."""
        # Its own, so that cuBLAS's workspace for it lies in this Step's pool and serves no other.
        self._capture_stream = _new_stream(self._index)
        _shared_state.keep_seed()  # On the capture's stream it would take a segment of its own.

    def enter(self) -> None:
        if (index := torch.cuda.current_device()) != self._index:
            raise UsageError(f"the step belongs to {self.device}, but cuda:{index} is current")
        if self._part is not None and self._part.paused:
            raise UsageError(f"the step's tag '{self._tag}' is paused; resume it first")
        last = _last_streams.get(index)
        if last is None or last.cuda_stream != torch._C._cuda_getCurrentRawStream(index):
            _last_streams[index] = torch.cuda.current_stream()
            if last is not None:
                _last_streams[index].wait_stream(last)

    def new_watch(self) -> Watch:
        return _Watch()

    @contextmanager
    def warming(self, watch: Watch | None) -> Iterator[None]:
        stream = _warm_up_stream(self._index)
        with _detour(stream):
            if not isinstance(watch, _Watch):
                yield
                return
            is_complete = False
            try:
                if why_not := watch.log.begin(stream.cuda_stream):
                    self.unchecked.add(f"the streams of Triton and extension kernels: {why_not}")
                yield
                is_complete = True
            finally:
                watch.log.end(is_complete)

    def _pool(self, scope: ExitStack) -> Any:
        """PyTorch forgets a pool with its last graph, so a Step that has none takes a new one."""
        known = next((g.pool for g in self._graphs if g.pool not in self._failed_pools), None)
        if self._tag is None:
            return known or torch.cuda.graph_pool_handle()
        self._part = scope.enter_context(_memory._inside(self._tag, False, is_capture=True))
        return known or _memory._new_graph_pool(self._part)

    @contextmanager
    def capturing(self, generators: Sequence[torch.Generator], is_audit: bool) -> Iterator[Graph]:
        with ExitStack() as scope:
            if gc.isenabled():  # Destroying a graph or a pool during a capture breaks it.
                gc.disable()
                scope.callback(gc.enable)
            graph = _Graph(self, self._pool(scope), generators, is_audit)
            _upload_stream(self._index).wait_stream(torch.cuda.current_stream())
            # Beginning a capture writes the generators' state, which queued replays still read.
            scope.enter_context(_detour(self._capture_stream))
            reorders, declarations = self._reorders and not is_audit, None
            if reorders and scope.enter_context(allocations.recorded()):
                declarations = Declarations(self.device)
            try:
                graph.begin()
                with declarations.installed() if declarations is not None else nullcontext():
                    yield graph
                graph.end()
                graph.read()
                if reorders:
                    graph.declare(declarations)
            except BaseException:
                graph.abandon()
                self._failed_pools |= {graph.pool} if graph.has_failed else set()
                raise
            graph.abandon() if is_audit else self._graphs.add(graph)

    def on_capture_stream(self) -> AbstractContextManager[None]:
        return _detour(self._capture_stream)

    def on_callers_stream(self) -> AbstractContextManager[None]:
        return _detour(_last_streams[self._index])

    def can_capture(self, group: Any) -> bool:
        return bool(group._get_backend(self.device).name() == "nccl")

    def destroy_graphs(self, group: Any) -> None:
        for graph in list(self._graphs):
            graph.abandon()
        self._graphs.clear()

    def may_keep_results(self) -> bool:
        # An earlier graph's temporaries may lie anywhere in the pool, and a pause drops it all.
        return not self._graphs and self._tag is None

    def upload(self, to: Tensor, host: Tensor) -> None:
        # PyTorch reuses pinned memory only once the copies from it have ended.
        staged = torch.empty_like(without_repeats(host), pin_memory=True)
        without_repeats(to).copy_(staged.copy_(without_repeats(host)), non_blocking=True)

    def default_generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self._index]

    def release_cached_memory(self) -> None:
        torch.cuda.empty_cache()

    def reserved_bytes(self) -> int:
        pools = {tuple(graph.pool) for graph in self._graphs}
        segments = torch.cuda.memory_snapshot()
        return sum(s["total_size"] for s in segments if tuple(s["segment_pool_id"]) in pools)


def open_device(tag: str | None, reorders: bool) -> CudaDevice | None:
    return CudaDevice(tag, reorders) if torch.cuda.is_available() else None


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
