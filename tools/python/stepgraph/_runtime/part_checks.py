"""What a host part cannot share with the body, since a replay runs the part and not the body."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from .findings import Finding, Frames
from .nesting import is_plain
from .state.places import are_same, cell_value
from .state.reads import Reads


def _carried(function: Any, reads: Reads) -> Iterator[Callable[[], Any]]:
    """Readers of what a function that the body has made takes along."""
    if reads.is_lasting(function):
        return
    values: list[Any] = []
    if isinstance(function, types.MethodType):
        values = [function.__self__]
    elif isinstance(function, functools.partial):
        values = [*function.args, *function.keywords.values()]
        yield from _carried(function.func, reads)
    elif isinstance(function, types.FunctionType):
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        cells = (cell for cell in function.__closure__ or () if not reads.is_lasting(cell))
        yield from (functools.partial(cell_value, cell) for cell in cells)
    yield from (functools.partial(lambda it: it, value) for value in values)


class Closure:
    def __init__(self, name: str, function: Any, reads: Reads, frames: Frames) -> None:
        self._name, self._reads, self._frames = name, reads, frames
        self._readers = list(_carried(function, reads))
        self._values = [read() for read in self._readers]

    def findings(self) -> list[Finding]:
        """Call it when the body has ended."""
        if all(
            (is_plain(value) or self._reads.is_lasting(value)) and are_same(read(), value)
            for read, value in zip(self._readers, self._values, strict=True)
        ):
            return []
        message = f"{self._name} is marked with stepgraph.eager, and uses a variable of the step"
        consequence = "a replay does not run the code that sets the variable"
        return [
            Finding("frozen-value", message, consequence, "pass it as an argument", self._frames)
        ]


def passes_back(name: str, how: str, frames: Frames) -> Finding:
    return Finding(
        "frozen-value",
        f"{name} is marked with stepgraph.eager, and {how}",
        "the code that uses the value does not run in a replay",
        "return None, and write the result to a tensor or a stepgraph.Value",
        frames,
    )
