"""Keeps what PyTorch allocates at first use, and then shares, out of the regions.

cuBLAS has a workspace for each thread and stream, and a generator keeps its graphs' seed in a
tensor. If a region held one, pausing it would break work that uses none of its tensors.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import _native

_prepared: set[tuple[int | None, int, int]] = set()
_devices_with_seed: set[int] = set()


def _key(thread: int | None) -> tuple[int | None, int, int]:
    import torch

    stream = torch.cuda.current_stream()
    return thread, stream.device_index, stream.cuda_stream


def _multiply(with_backward: bool) -> None:
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        square = torch.ones(16, 16, device="cuda", dtype=torch.half, requires_grad=with_backward)
        # The first product goes through cuBLAS, and the one with a bias through cuBLASLt.
        result = torch.addmm(square[0], square @ square, square)
        if with_backward:
            result.sum().backward()


def forget_streams() -> None:
    """PyTorch may drop workspaces, as when a graph is deleted, so each region looks again."""
    _prepared.clear()


def prepare(for_backward: bool = False) -> None:
    """Has PyTorch allocate them for the current stream now, while nothing routes allocations.

    A capture also routes those of the thread that runs backward passes.
    """
    keys = {_key(threading.get_ident()), *([_key(None)] if for_backward else [])}
    if not keys <= _prepared:
        _multiply(for_backward)
        _prepared.update(keys)
    keep_seed()


def keep_seed() -> None:
    """Has the default generator allocate now, and keep, what it shares with graphs."""
    import torch

    device = torch.cuda.current_device()
    if device not in _devices_with_seed:
        # A generator keeps its tensors for as long as any graph is registered with it.
        keeper = torch.cuda.CUDAGraph()
        with torch.inference_mode(False):
            keeper.register_generator_state(torch.cuda.default_generators[device])
        _native.keep_until_exit(keeper)
        _devices_with_seed.add(device)


@contextmanager
def on_new_stream(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` whenever this thread switches to a stream that was not prepared."""
    import torch

    set_stream, thread = torch.cuda.set_stream, threading.get_ident()

    def set_and_check(stream: Any) -> None:
        set_stream(stream)
        is_new = threading.get_ident() == thread and _key(thread) not in _prepared
        if is_new and not torch.cuda.is_current_stream_capturing():
            action()

    torch.cuda.set_stream = set_and_check
    try:
        yield
    finally:
        torch.cuda.set_stream = set_stream
