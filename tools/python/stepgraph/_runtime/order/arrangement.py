"""Launches one segment: first checks its declarations, then races its two orders, and keeps one."""

from collections import deque
from typing import Any

import torch

from ..._native import core
from .allocations import Allocations
from .check import Check
from .operation import Operation
from .regions import regions_of
from .uses import Access

_FLOATS = {torch.half: "fp16", torch.bfloat16: "bf16", torch.float: "fp32", torch.double: "fp64"}


def _contents(dtype: torch.dtype | None) -> Any:
    return core().Contents["scratch" if dtype is None else _FLOATS.get(dtype.to_real(), "bytes")]


def _named(operation: Operation) -> str:
    file, line, _ = operation.site
    return f"{operation.name} at {file}:{line}"


class Arrangement:
    """PyTorch keeps one executable for a graph, so each change of order instantiates it anew."""

    def __init__(
        self,
        graph: torch.cuda.CUDAGraph,
        nodes: Any,
        operations: list[Operation],
        allocations: Allocations,
    ) -> None:
        self._graph = graph
        self._schedule = core().Schedule(graph.raw_cuda_graph(), nodes)
        found = self._schedule.addresses().items()
        known = {n: operations[n].all_uses(addresses, allocations) for n, addresses in found}
        uses = {number: own for number, own in known.items() if own is not None}
        self._schedule.declare(
            {n: [(u.begin, u.end, u.access is Access.WRITE) for u in uses[n]] for n in uses}
        )
        runs = [regions_of((n, uses[n]) for n in run) for run in self._schedule.movable_runs()]
        self._regions = [[(r.begin, r.end, _contents(r.dtype)) for r in run] for run in runs]
        self._writers = [(r.writer, operations[r.writer]) for run in runs for r in run]
        self._check, self._race = Check(), core().Race()
        self._timings: deque[tuple[int, torch.cuda.Event, torch.cuda.Event]] = deque()
        self._is_reordered: bool | None = False
        """What is instantiated. None for a rehearsal."""
        self.barriers: list[str] = [
            name if number is None else _named(operations[number])
            for number, name in self._schedule.barriers()
        ]
        self._captured_chain: int = self._schedule.longest_chain()
        self.shortening = 0
        """How many nodes its longest chain has lost."""
        self.warnings: list[str] = []
        self.is_settled = not any(runs)
        self.order = "being checked" if any(runs) else "as captured, since nothing can move"

    def may_write(self, storage: torch.UntypedStorage) -> bool:
        """Before the first launch."""
        begin = storage.data_ptr()
        return bool(self._schedule.may_write(begin, begin + storage.nbytes()))

    def launch(self) -> None:
        if self.is_settled:
            self._graph.replay()
        elif self._check.has_passed():
            self._take_turn()
        else:
            self._rehearse()

    def _install(self, is_reordered: bool) -> None:
        if is_reordered is not self._is_reordered:
            self._is_reordered = None
            self._schedule.arrange(is_reordered)
            self._graph.instantiate()
            self._is_reordered = is_reordered
            self.shortening = self._captured_chain - self._schedule.longest_chain()

    def _settle(self, is_reordered: bool, order: str) -> None:
        self._install(is_reordered)
        self.is_settled, self.order = True, order
        self._schedule, self._regions, self._writers = None, [], []

    def _rehearse(self) -> None:
        self._is_reordered = None
        try:
            self._schedule.begin_rehearsal(self._regions, self._check.is_contrary_next())
            self._graph.instantiate()
        except RuntimeError as error:
            self._schedule.end_rehearsal()
            self._settle(False, f"as captured, since it could not be checked: {error}")
            self._graph.replay()
            return
        try:
            torch.cuda.synchronize()  # Other streams may write in the gaps of a restored view.
            self._graph.replay()
            self._check.add(self._schedule.differences(torch.cuda.current_stream().cuda_stream))
        finally:
            self._schedule.end_rehearsal()
        if self._check.has_passed():
            self._install(True)
            self.order = "reordered, and being timed against the order of capture"
        elif self._check.has_failed():
            suspects = [self._writers[index] for index in self._check.suspects()]
            first = _named(min(suspects, key=lambda writer: writer[0])[1])
            cause = (
                f"the result of {first} depends on the order of work that declares no tensor in "
                "common; an operator uses memory that its schema leaves out"
            )
            self.warnings.append(cause)
            self._settle(False, f"as captured, since {cause}")

    def _take_turn(self) -> None:
        while self._timings and self._timings[0][2].query():
            number, began, ended = self._timings.popleft()
            self._race.record(number, began.elapsed_time(ended) / 1e3)
        contender, timing = self._race.take_turn()
        reordered, chain = core().Contender.reordered, core().Contender.chain
        if self._race.winner() is None:
            self._install(contender is reordered)
        else:
            times = [f"{1e6 * self._race.seconds(who):.0f} µs" for who in (reordered, chain)]
            kept = "reordered" if contender is reordered else "as captured"
            self._settle(
                contender is reordered, f"{kept}; {times[0]} reordered, and {times[1]} as captured"
            )
        if timing is None:
            self._graph.replay()
            return
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record()
        self._graph.replay()
        ended.record()
        self._timings.append((timing, began, ended))
