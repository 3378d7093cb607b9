"""What a line does that no place shows, and that a replay would therefore leave out."""

import csv
import datetime
import io
import queue
import socket
import time
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..findings import Finding, Frames, is_users_file
from .reads import Reads, is_a

_IN_A_PART = "or in a function that is marked with stepgraph.eager"
_WORDS = {
    "output": (
        "the step writes output through {}",
        "a replay runs no Python, so it would write nothing",
        f"write it after the step, {_IN_A_PART}",
    ),
    "input": (
        "the step reads from {}",
        "a replay runs no Python, so it would go on with what was read when it was captured",
        "read it outside, and pass what the step needs as an argument",
    ),
    "call": (
        "the step calls {}",
        "a replay runs no Python, so it would not",
        f"call it outside the step, {_IN_A_PART}",
    ),
    "iterator": (
        "the step uses the iterator {}",
        "a replay runs no Python, so it would use the same item again",
        "take the next item outside, and pass it to the step as an argument",
    ),
    "thread": (
        "the step starts a thread",
        "a replay runs no Python, so the thread would not run",
        f"start it outside the step, {_IN_A_PART}",
    ),
    "seed": (
        "the step calls {}",
        "a replay runs no Python, so it would not seed the generator",
        "seed it before the step is called",
    ),
    "unknown": (
        "what this line reads could not be told: {}",
        "a change to it would go unnoticed",
        f"run the line outside the step, {_IN_A_PART}",
    ),
    "random": (
        "the step changes {}",
        "a replay runs no Python, so it would use the same numbers again",
        "draw on the device, as in torch.rand((), device='cuda'), or draw outside and pass the "
        "number in a tensor or a stepgraph.Value",
    ),
}

_FILES = (io.IOBase, socket.socket, type(csv.writer(io.StringIO())))
_METHODS = (
    (("write", "send"), _FILES, "output"),
    (("read", "recv"), _FILES, "input"),
    (("put", "get"), queue.SimpleQueue, "call"),
    (("send", "__next__"), Iterator, "iterator"),
)
"""How their names begin, and of which classes. These keep their state in C."""
_BEGINNINGS = tuple(start for starts, _, _ in _METHODS for start in starts)
_CLOCKS = [
    getattr(time, name + unit)
    for name in ("time", "perf_counter", "monotonic")
    for unit in ("", "_ns")
]
_FILES_AND_CLOCKS = set(map(id, (open, torch.save, *_CLOCKS, vars(datetime.datetime)["now"])))
_BOUND_IN_C = (types.BuiltinMethodType, types.MethodWrapperType)


class Act(NamedTuple):
    kind: str
    name: str
    spares_libraries: bool = False
    """They time themselves and read their own files, with no effect on the step."""

    def findings(self, frames: Frames) -> list[Finding]:
        if self.spares_libraries and not is_users_file(frames[0][0]):
            return []
        message, consequence, fix = _WORDS[self.kind]
        return [Finding("frozen-value", message.format(self.name), consequence, fix, frames)]


def seeds(owner: Any, method: str) -> bool:
    is_rewinding = method == "set_state" and is_a(owner, torch.Generator)
    return is_rewinding or method in ("manual_seed", "manual_seed_all")


def acts_of_method(reads: Reads, owner: Any, method: str, name: str) -> Iterator[Act]:
    for starts, classes, kind in _METHODS if method.startswith(_BEGINNINGS) else ():
        if method.startswith(starts) and is_a(owner, classes):
            is_on_disk = is_a(owner, io.IOBase) and not is_a(owner, (io.StringIO, io.BytesIO))
            if reads.is_lasting(owner) or (is_on_disk and kind == "output"):
                yield Act(kind, f"{name}.{method}" if kind == "call" else name)


def acts_of_value(reads: Reads, value: Any, name: str) -> Iterator[Act]:
    if value is print:
        yield Act("output", "print")
    elif id(value) in _FILES_AND_CLOCKS:
        yield Act("call", name, spares_libraries=True)
    elif type(value) in _BOUND_IN_C:
        yield from acts_of_method(reads, value.__self__, value.__name__, name)
    elif is_a(value, Iterator) and not is_a(value, io.IOBase) and reads.is_lasting(value):
        yield Act("iterator", name)
