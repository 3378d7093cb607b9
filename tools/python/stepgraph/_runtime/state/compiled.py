"""What compiled code reads. It does not run line by line, so all of its lines are taken to run."""

import types
from collections.abc import Iterable
from typing import Any

import torch

from ..findings import PACKAGE, TORCH, is_users_file
from ..nesting import is_plain
from .attributes import read_attribute, read_module
from .bytecode import lines_of
from .places import cell_value
from .reads import Reads, is_a
from .walk import Scope, read_loosely, walk


def _codes(code: types.CodeType) -> Iterable[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class _Survey:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._seen: dict[Any, Any] = {}
        self._objects: list[tuple[Any, str]] = []
        self._loose: set[str] = set()
        self._names: set[str] = set()

    def visit(self, value: Any, name: str, instance: Any = None) -> None:
        if type(value) is types.MethodType:
            self.visit(value.__self__, type(value.__self__).__name__)
            value, instance = value.__func__, value.__self__
        is_function = type(value) is types.FunctionType
        key = id(value), id(instance) if is_function else 0
        if key in self._seen:
            return
        self._seen[key] = value, instance
        if is_function:
            self._function(value, instance)
        elif is_a(value, torch.nn.Module):
            self._module(value)
        elif is_a(value, (tuple, list, dict)) and len(value) <= 1000:
            for item in list(dict.values(value) if is_a(value, dict) else value):
                self.visit(item, f"an item of {name}")
        elif callable(value) and not is_a(value, type):
            self._own_method(value, "__call__")
        if not is_function and not is_a(value, types.ModuleType):
            self._reads.see(value, name)
            self._objects.append((value, name))

    def _own_method(self, owner: Any, key: str) -> None:
        """Visits the method or property of that name, if the program's own code defines it."""
        found = next((vars(base)[key] for base in type(owner).__mro__ if key in vars(base)), None)
        function = found.fget if type(found) is property else found
        if type(function) is types.FunctionType and is_users_file(function.__code__.co_filename):
            self.visit(function, key, owner)

    def _module(self, module: torch.nn.Module) -> None:
        name = type(module).__name__
        read_module(self._reads, module)
        for key in ("training", "_parameters", "_buffers", "_modules"):
            self._reads.contents(read_attribute(self._reads, module, key, f"{name}.{key}"), name)
        own = vars(module)
        self.visit(own.get("forward", type(module).forward), name, module)
        for key in ("_modules", "_forward_pre_hooks", "_forward_hooks"):
            self.visit(own[key], name)

    def _function(self, function: Any, instance: Any) -> None:
        code = function.__code__
        if code.co_filename.startswith((PACKAGE, TORCH + "_compile.py")):  # They only pass on.
            self.visit(getattr(function, "__wrapped__", None), code.co_name, instance)
            return
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        variables = {name: cell_value(cell) for name, cell in cells.items()}
        for name, value in variables.items():
            self.visit(value, name, instance)  # A decorator holds the method that it wraps.
        if code.co_filename.startswith(TORCH) and instance is None:
            return
        if instance is not None and code.co_argcount > 0:
            variables[code.co_varnames[0]] = instance
        is_own = is_users_file(code.co_filename)
        self._names.update(name for inner in _codes(code) for name in inner.co_names if is_own)
        scope = Scope(
            variables,
            None if code.co_filename.startswith(TORCH) else function.__globals__,
            {name: [cell] for name, cell in cells.items()},
        )
        for inner in _codes(code):
            for line in lines_of(inner).values():
                reach = walk(self._reads, line, scope)
                self._loose |= reach.loose
                for value, name in reach.values:
                    is_own_method = type(value) is types.MethodType and value.__self__ is instance
                    is_base = is_own_method and value.__name__ in vars(torch.nn.Module)
                    if not is_base and (is_own or is_own_method or not callable(value)):
                        self.visit(value, name)
        if "super" in code.co_names and instance is not None:
            for base in type(instance).__mro__:
                self.visit(vars(base).get(code.co_name), code.co_name, instance)

    def finish(self) -> None:
        """Any attribute that could not be told may be that of any object, until none is new."""
        size = None
        while size != (size := (len(self._objects), len(self._loose), len(self._names))):
            for value, name in list(self._objects):
                self._read(value, name)

    def _read(self, value: Any, name: str) -> None:
        for key in list(self._names) if not is_plain(value) else ():
            self._own_method(value, key)
        for inner, inner_name in read_loosely(self._reads, value, name, self._loose, depth=1):
            if not callable(inner) and self._reads.is_lasting(inner):
                self.visit(inner, inner_name)


def survey(reads: Reads, function: Any, arguments: Any) -> None:
    made = _Survey(reads)
    made.visit(function, "the compiled function")
    made.visit(arguments, "its arguments")
    made.finish()
