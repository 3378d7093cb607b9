"""What PyTorch's allocator handed out in a capture. It shows operators' inner temporaries."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch


class Block(NamedTuple):
    begin: int
    end: int
    stream: int


def _holder(blocks: list[Block], address: int) -> Block | None:
    index = bisect_right(blocks, address, key=lambda block: block.begin)
    return blocks[index - 1] if index > 0 and address < blocks[index - 1].end else None


class Allocations:
    """`made` has the blocks by their number, and `kept` those in use in the end."""

    def __init__(self, made: dict[int, Block], kept: list[Block], segments: list[Block]) -> None:
        self._made = made
        self._kept, self._segments = sorted(kept), sorted(segments)
        self._found: dict[int, list[tuple[int, Block]]] = {}

    def made(self, numbers: range, stream: int) -> list[Block]:
        """Those on other streams are other threads'."""
        return [block for block in map(self._made.__getitem__, numbers) if block.stream == stream]

    def block_at(self, address: int, before: int) -> Block | None:
        """The last to lie there before that allocation, or else one that lies there in the end.

        It is empty for memory of the allocator's that is in no block.
        """
        if address not in self._found:
            made = self._made.items()
            self._found[address] = [(n, b) for n, b in made if b.begin <= address < b.end]
        if earlier := [block for number, block in self._found[address] if number < before]:
            return earlier[-1]
        segment = _holder(self._segments, address)
        return _holder(self._kept, address) or (segment and Block(address, address, segment.stream))


def count(device: int) -> int:
    """The number of the next allocation."""
    return int(torch._C._cuda_memoryStats(device)["allocation"]["all"]["allocated"])


@contextmanager
def recorded() -> Iterator[bool]:
    """Says whether the allocator keeps a history. One that the program keeps is left as it is."""
    is_native = torch.cuda.get_allocator_backend() == "native"
    if not is_native or torch._C._cuda_isHistoryEnabled():
        yield is_native
        return
    torch.cuda.memory._record_memory_history(context=None, stacks="python")
    try:
        yield True
    finally:
        torch.cuda.memory._record_memory_history(None)


def from_snapshot(snapshot: dict[str, Any], device: int, numbers: range) -> Allocations | None:
    """`numbers` are those of the latest allocations. Returns None if the history lacks some."""
    made = [entry for entry in snapshot["device_traces"][device] if entry["action"] == "alloc"]
    if len(made) < len(numbers):
        return None
    blocks = [Block(e["addr"], e["addr"] + e["size"], e["stream"]) for e in made]
    segments = [segment for segment in snapshot["segments"] if segment["device"] == device]
    kept = [
        Block(block["address"], block["address"] + block["requested_size"], segment["stream"])
        for segment in segments
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    ]
    return Allocations(
        dict(zip(numbers, blocks[len(made) - len(numbers) :], strict=True)),
        kept,
        [Block(s["address"], s["address"] + s["total_size"], s["stream"]) for s in segments],
    )


def since(first: int, device: int) -> Allocations | None:
    for _ in range(8):  # Another thread may allocate meanwhile.
        end, snapshot = count(device), torch.cuda.memory._snapshot()
        if count(device) == end:
            return from_snapshot(snapshot, device, range(first, end))
    return None
