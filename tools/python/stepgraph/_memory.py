"""Regions of GPU memory that can be given back to the driver, and taken again in place."""

import atexit
import difflib
import os
import re
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import _floors, _native, _shared_state

enabled = True
"""Always true. torch_memory_saver's callers ask for it."""


@dataclass
class _Part:
    """The memory of one tag on one device that a pause either keeps or drops."""

    tag: str
    device: int
    keeps: bool
    paused: bool = False
    tensor_pool: Any = None
    graph_pools: list[Any] = field(default_factory=list)
    # For each pool that a caller has named and that cannot pause, the id of one that can.
    stand_ins: dict[tuple[int, ...], Any] = field(default_factory=dict)

    def call(self, name: str, *flags: int) -> None:
        _native.call(
            name, self.device, f"{self.tag} ({'kept' if self.keeps else 'dropped'})", *flags
        )


_parts: dict[tuple[str, int, bool], _Part] = {}
# The allocator has one current tag, so one thread at a time may be inside a region.
_turn = threading.RLock()
# The open regions, outermost first. Only the last one's allocations are routed. None stands for
# `disable`.
_open: list[tuple[_Part | None, bool]] = []
_routing = ExitStack()
# Pools that take no more tensors. Their objects stay, because destroying one during any capture or
# routing ends the process.
_retired: list[Any] = []
_MOST_KEPT_BYTES = 64 << 20


@atexit.register
def _keep_pools() -> None:
    _native.keep_until_exit((_parts, _retired))


def _new_pool() -> Any:
    import torch

    return torch.cuda.MemPool(_native.allocator())


def _new_graph_pool(part: _Part) -> Any:
    """A graph has one of its own, or tensors made later would share its temporaries."""
    part.graph_pools = [used for used in part.graph_pools if used.use_count() > 1]
    part.graph_pools.append(_new_pool())
    return part.graph_pools[-1].id


def _graph_pool_for(part: _Part, wanted: Any) -> Any:
    if wanted is None:
        return _new_graph_pool(part)
    pool = part.stand_ins.get(tuple(wanted), wanted)
    if all(tuple(known.id) != tuple(pool) for known in part.graph_pools):
        pool = part.stand_ins[tuple(wanted)] = _new_graph_pool(part)
    return pool


def _require_support(is_capture: bool) -> None:
    if is_capture:
        _floors.require_torch((2, 8), "pausing a graph's memory")
    _floors.require_torch((2, 6), "stepgraph.region")
    settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", os.environ.get("PYTORCH_ALLOC_CONF", ""))
    if re.search(r"expandable_segments\s*:\s*True", settings):
        _floors.require_torch((2, 10), "pausing memory under expandable_segments:True")


def _retire_large_pool(part: _Part) -> None:
    """PyTorch gives a pool's free segments back only once the pool has no user.

    A small pool stays in use, so that many short regions do not take a segment each.
    """
    import torch

    pool = part.tensor_pool
    if pool is None or any(part is other for other, _ in _open):
        return
    if sum(segment["total_size"] for segment in pool.snapshot()) >= _MOST_KEPT_BYTES:
        part.tensor_pool = None
        _retired.append(pool)
        torch._C._cuda_releasePool(part.device, pool.id)


def _release_retired_memory() -> None:
    """Inside a region PyTorch does not do this by itself when memory runs out."""
    import torch

    retired = {tuple(pool.id) for pool in _retired}
    if retired and any(
        tuple(segment["segment_pool_id"]) in retired and segment["allocated_size"] == 0
        for segment in torch.cuda.memory_snapshot()
    ):
        torch.cuda.empty_cache()


def _route() -> None:
    import torch

    _routing.close()
    part, is_capture = _open[-1] if _open else (None, False)
    if part is None:
        return
    part.call("select")
    if not is_capture:
        _shared_state.prepare()
        if part.tensor_pool is None:
            part.tensor_pool = _new_pool()
        _routing.enter_context(torch.cuda.use_mem_pool(part.tensor_pool, part.device))
        _routing.enter_context(_shared_state.on_new_stream(_route))


@contextmanager
def _inside(tag: str, keeps: bool, is_capture: bool) -> Iterator[_Part]:
    import torch

    if not isinstance(tag, str) or not tag or "\0" in tag:
        raise ValueError(f"a tag must be a string that is not empty, not {tag!r}")
    _require_support(is_capture)
    with _turn:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a region cannot begin inside a capture; use stepgraph.cuda_graph")
        if any(part.paused and part.tag == tag for part in _parts.values()):
            raise RuntimeError(f"the tag '{tag}' is paused; resume it first")
        key = (tag, torch.cuda.current_device(), bool(keeps))
        part = _parts.setdefault(key, _Part(*key))
        _routing.close()
        _release_retired_memory()
        _shared_state.forget_streams()
        _open.append((part, is_capture))
        try:
            _route()
            yield part
        finally:
            _open.pop()
            _routing.close()
            _retire_large_pool(part)
            _route()


@contextmanager
def region(tag: str = "default", enable_cpu_backup: bool = False) -> Iterator[None]:
    """Tensors that this thread makes inside, on the current device, belong to `tag`.

    Without `enable_cpu_backup`, they hold arbitrary values after a pause.
    """
    with _inside(tag, enable_cpu_backup, is_capture=False):
        yield


@contextmanager
def disable() -> Iterator[None]:
    """Tensors that this thread makes inside belong to no tag, whatever region is around them."""
    import torch

    with ExitStack() as scope:
        # If another thread has the turn, this one is in no region.
        if _turn.acquire(blocking=False):
            is_in_region = bool(_open)
            _turn.release()
            if is_in_region:
                if torch.cuda.is_current_stream_capturing():
                    raise RuntimeError("all that a capture allocates is in its graph's pool")
                scope.callback(_route)
                _open.append((None, False))
                scope.callback(_open.pop)
                _route()
        yield


def _guard_replays(graph: Any, part: _Part) -> None:
    unguarded, itself = type(graph).replay, weakref.ref(graph)

    def replay() -> None:
        if part.paused:
            raise RuntimeError(f"the graph's tag '{part.tag}' is paused; resume it first")
        unguarded(itself())

    graph.replay = replay


@contextmanager
def cuda_graph(
    cuda_graph: Any,
    pool: Any = None,
    stream: Any = None,
    capture_error_mode: str = "global",
    tag: str | None = None,
    enable_cpu_backup: bool | None = None,
) -> Iterator[None]:
    """Like `torch.cuda.graph`, but the graph's private pool belongs to `tag`.

    The last two arguments default to those of the region around it. Graphs for which those two
    and `pool` are the same share their memory. `pool` is from `torch.cuda.graph_pool_handle()`, or
    an earlier graph's `pool()`.
    """
    import torch

    with _turn:
        outer = (_open[-1][0] if _open else None) or _Part("default", 0, False)
        keeps = outer.keeps if enable_cpu_backup is None else enable_cpu_backup
        with _inside(outer.tag if tag is None else tag, keeps, is_capture=True) as part:
            pool = _graph_pool_for(part, pool)
            capture = torch.cuda.graph(cuda_graph, pool, stream, capture_error_mode)
            with torch.cuda.stream(capture.capture_stream):
                _shared_state.prepare(for_backward=True)
            with capture:
                yield
            _guard_replays(cuda_graph, part)


def _parts_of(tag: str | None) -> list[_Part]:
    parts = [part for part in _parts.values() if tag in (None, part.tag)]
    if tag is not None and not parts:
        # A server pauses every tag that it might have used, so only a likely slip is reported.
        for meant in difflib.get_close_matches(tag, {p.tag for p in _parts.values()}, 1, 0.75):
            warnings.warn(f"no region has had the tag '{tag}'; is it '{meant}'?", stacklevel=3)
    return parts


def pause(tag: str | None = None) -> None:
    """Waits for the device, and gives it back the memory of `tag`, or of every tag.

    A tag that is paused already, or was never used, is left alone.
    """
    with _turn:
        parts = _parts_of(tag)
        if any(is_capture or (part and tag in (None, part.tag)) for part, is_capture in _open):
            raise RuntimeError("a tag cannot be paused inside its region, or during a capture")
        for part in parts:
            part.call("pause", part.keeps)
            part.paused = True


def resume(tag: str | None = None) -> None:
    """Maps a paused tag again, at the same addresses. If memory runs out, call it again later."""
    with _turn:
        for part in _parts_of(tag):
            part.call("resume")
            part.paused = False
