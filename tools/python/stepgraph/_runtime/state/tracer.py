"""Watches a body line by line, to learn which host state it reads and changes.

Whatever the body could reach is far more than it reads, and much of that changes at every step,
such as a trainer's counters. So guards come from the lines that ran.
"""

import enum
import random
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy
import torch
from torch._C._dynamo import eval_frame

from ..findings import PACKAGE, TORCH, Frames, frames_of
from . import compiled, settings
from .attributes import read_attribute, read_module
from .bytecode import lines_of
from .outside import Act
from .reads import Reads, is_a
from .walk import Scope, look_up, read_loosely, walk


class _Treatment(enum.Enum):
    FULL = enum.auto()
    WITHOUT_GLOBALS = enum.auto()  # Those of PyTorch and Python are caches and counters.
    SKIP = enum.auto()
    SKIP_WITH_CALLEES = enum.auto()


_COMPILERS = tuple(
    TORCH + name
    for name in ("_dynamo/convert_frame.py", "_inductor/compile_fx.py", "_inductor/runtime/")
)
_PLUMBING = tuple(
    TORCH + name
    for name in (
        *("_dynamo/", "_inductor/", "_functorch/", "_ops.py", "_compile.py", "_library/", "fx/"),
        *("utils/_pytree.py", "utils/_python_dispatch.py", "amp/", "autograd/profiler.py"),
        *("cuda/", "backends/", "compiler/", "_guards.py", "distributed/tensor/_"),
    )
)
_MODULE_FILE = TORCH + "nn/modules/module.py"
_SCALER_FILE = TORCH + "amp/grad_scaler.py"
_MODULE_PLUMBING = ("__getattr__", "_wrapped_call_impl", "_call_impl", "inner")
_STANDARD = sysconfig.get_path("stdlib")
_WARNINGS = f"{_STANDARD}/warnings.py", f"{_STANDARD}/_py_warnings.py"  # A replay need not warn.
_HIDDEN = (*_COMPILERS, *_WARNINGS, "<frozen importlib")


@cache
def _treatment(file: str) -> _Treatment:
    if file.startswith(_HIDDEN) or "-packages/triton/" in file:
        return _Treatment.SKIP_WITH_CALLEES
    if file.startswith((PACKAGE, *_PLUMBING)) or "/torchinductor_" in file:
        return _Treatment.SKIP
    is_standard = file.startswith((_STANDARD, "<frozen")) and "-packages/" not in file
    return _Treatment.WITHOUT_GLOBALS if is_standard or file.startswith(TORCH) else _Treatment.FULL


def _never_compiled(function: Callable[..., Any]) -> Any:
    """Inside compiled code, Dynamo would take a trace function for more of that code."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class _FrameTracer:
    def __init__(self, tracer: "Tracer", frame: FrameType, has_globals: bool) -> None:
        self._tracer = tracer
        self._lines = lines_of(frame.f_code)
        self._globals = frame.f_globals if has_globals else None
        self._cells = tracer.reads.census.cells_of(frame) if has_globals else {}
        self._looked_into: list[tuple[Any, str]] = []
        self._loose: set[str] = set()

    @_never_compiled
    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and frame.f_lineno in self._lines:
            self._tracer.examine(frame, self._line)
        elif event == "return" and frame.f_back is not None:
            caller = frame.f_back.f_trace
            if isinstance(caller, _FrameTracer) and (caller._loose or caller._looked_into):
                name = f"{frame.f_code.co_name}()"
                self._tracer.examine(frame.f_back, caller._returned, argument, name)
        return self

    def _line(self, frame: FrameType) -> None:
        reads, scope = self._tracer.reads, Scope(frame.f_locals, self._globals, self._cells)
        reach = walk(reads, self._lines[frame.f_lineno], scope)
        self._loose |= reach.loose
        self._looked_into = reach.looked_into
        for act in reach.acts:
            reads.findings += act.findings(frames_of(frame))
        for value, _ in reach.values if self._globals is not None else ():
            self._tracer.note_draw(value, frame)

    def _returned(self, _frame: FrameType, value: Any, name: str) -> None:
        read_loosely(self._tracer.reads, value, name, self._loose)
        if type(value) is str:
            look_up(self._tracer.reads, self._looked_into, {value})


class Tracer:
    def __init__(self, reads: Reads, device: torch.device) -> None:
        self.reads = reads
        self._hidden_by: FrameType | None = None
        self._generators = {
            name: generator
            for name, generator in settings.GLOBAL_GENERATORS.items()
            if generator is not torch.default_generator or device.type != "cpu"
        }
        self._states: dict[str, bytes] = {}
        self._draws: dict[int, Frames] = {}

    def note_draw(self, function: Any, frame: FrameType) -> None:
        """If `function` is a generator's, this line is named should that generator change."""
        source = function if is_a(function, torch.Generator) else None
        if type(function) in (type(random.random), type(random.choice), type(numpy.random.rand)):
            source = getattr(function, "__self__", None)
        if source is not None and id(source) not in self._draws:
            self._draws[id(source)] = frames_of(frame)

    @_never_compiled
    def _on_hidden(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "return":
            self._hidden_by = None
        return self._on_hidden

    @_never_compiled
    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if self._hidden_by is not None:
            return None
        code: CodeType = frame.f_code
        treatment = _treatment(code.co_filename)
        # An operator of the program's own may be written in Python, and read state too.
        is_operator = code.co_name == "__torch_dispatch__" and code.co_filename.startswith(PACKAGE)
        is_aten = is_operator and frame.f_locals["operator"].namespace == "aten"
        if treatment is _Treatment.SKIP_WITH_CALLEES or is_aten:
            self._hidden_by, frame.f_trace_lines = frame, False
            return self._on_hidden
        if code is threading.Thread.start.__code__:
            self.reads.findings += Act("thread", "").findings(frames_of(frame))
        is_module = code.co_filename == _MODULE_FILE and code.co_name in _MODULE_PLUMBING
        if treatment is not _Treatment.SKIP and not is_module:
            return _FrameTracer(self, frame, treatment is _Treatment.FULL)
        if is_module or code.co_name == "compile_wrapper" or code.co_filename == _SCALER_FILE:
            self.examine(frame, self._plumbing)
        return None

    def examine(self, frame: FrameType, action: Callable[..., None], *arguments: Any) -> None:
        """An exception from here would break the body in the middle, so it becomes a finding."""
        self.reads.speak_for(frame)
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                action(frame, *arguments)
        except Exception as error:
            self.reads.findings += Act("unknown", repr(error)).findings(frames_of(frame))
        finally:
            self.reads.speak_for(None)

    def _plumbing(self, frame: FrameType) -> None:
        """Notes at once what a frame of PyTorch's own would read."""
        name, variables = frame.f_code.co_name, frame.f_locals
        owner = variables.get("self")
        if name == "compile_wrapper":
            compiled.survey(self.reads, variables["fn"], (variables["args"], variables["kwargs"]))
        elif name == "_wrapped_call_impl":
            read_module(self.reads, variables["self"])
        elif name == "__getattr__":
            key = variables["name"]
            read_attribute(self.reads, owner, key, f"{type(owner).__name__}.{key}")
        elif is_a(owner, torch.amp.GradScaler):
            for key in vars(owner).keys() - {"_per_optimizer_states"}:
                read_attribute(self.reads, owner, key, f"GradScaler.{key}")
            self.reads.probe(_pending_updates, owner, "what GradScaler.update() has yet to see")

    def _start(self) -> None:
        self._states = {name: settings.random_state(g) for name, g in self._generators.items()}
        sys.settrace(self._on_call)

    def _stop(self, following: Any = None) -> None:
        sys.settrace(following)
        for name, generator in self._generators.items():
            if settings.random_state(generator) != self._states[name]:
                frames = self._draws.get(id(generator), ())
                self.reads.findings += Act("random", name).findings(frames)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """A debugger or a coverage tool is set aside meanwhile."""
        before = sys.gettrace()
        self._start()
        try:
            yield
        finally:
            self._stop(before)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._stop()
        try:
            yield
        finally:
            self._start()


def _pending_updates(scaler: Any) -> int:
    return len(getattr(scaler, "_per_optimizer_states", ()))
