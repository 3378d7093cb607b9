"""Follows the paths of one line of code over the objects that they lead to."""

import builtins
import importlib.util
import io
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..nesting import is_plain
from .attributes import instance_dict, read_attribute
from .bytecode import Line, Path
from .holders import behind_proxy, held_by
from .places import MISSING
from .reads import UNKNOWN, Reads, is_a

_SEEDING = ("manual_seed", "manual_seed_all")


@dataclass
class Scope:
    """The variables that a line can name."""

    locals: Mapping[str, Any]
    globals: dict[str, Any] | None
    """None for code whose globals are its own business."""
    cells: Mapping[str, Sequence[types.CellType]]


@dataclass
class Reach:
    """What a line's paths led to."""

    values: list[tuple[Any, str]] = field(default_factory=list)
    owners: list[tuple[Any, str]] = field(default_factory=list)
    """The objects whose methods are among those."""
    loose: set[str] = field(default_factory=set)
    """Attributes that it reads of objects that could not be told."""
    effects: list[tuple[str, str]] = field(default_factory=list)
    """What it does that no place shows: the kind, and the name of the object."""


def _root(reads: Reads, path: Path, scope: Scope) -> Any:
    kind, name = path.root
    if kind == "module":
        package = (scope.globals or {}).get("__package__")
        is_known = scope.globals is not None and (package or not name.startswith("."))
        full_name = importlib.util.resolve_name(name, package) if is_known else ""
        return sys.modules.get(full_name, UNKNOWN)
    for cell in scope.cells.get(name, ()) if kind != "global" else ():
        reads.cell(cell, name)
    if kind == "local":
        return scope.locals.get(name, UNKNOWN)
    if kind == "cell":
        return UNKNOWN
    if scope.globals is not None and name in scope.globals:
        return reads.entry(scope.globals, name, name)
    if scope.globals is not None and name not in vars(builtins):
        reads.entry(scope.globals, name, name)
    return vars(builtins).get(name, UNKNOWN)


def _follow(reads: Reads, path: Path, scope: Scope, reach: Reach) -> None:
    value, name = _root(reads, path, scope), path.root.value
    if name == "self" and value is not UNKNOWN:
        name = type(value).__name__
    for index, (kind, key) in enumerate(path.steps):
        if value is UNKNOWN or value is MISSING:
            rest = path.steps[index:]
            reach.loose.update(key if kind == "attribute" else "__getitem__" for kind, key in rest)
            return
        value = behind_proxy(value)
        reads.see(value, name)
        if kind != "attribute":
            key = scope.locals.get(key, UNKNOWN) if kind == "local" else key
            owner, name = value, f"{name}[{key!r}]" if is_plain(key) else f"{name}[...]"
            if (value := reads.item(owner, key, name)) is UNKNOWN:
                reach.values.append((owner, name))
            continue
        if key == "get" and is_a(value, dict) and index + 1 < len(path.steps):
            continue
        is_seeding = key in _SEEDING or (key == "set_state" and is_a(value, torch.Generator))
        if is_seeding and scope.globals is not None:
            reach.effects.append(("seed", f"{name}.{key}"))
        if key.startswith("write") and is_a(value, io.IOBase) and reads.is_lasting(value):
            reach.effects.append(("output", name))
        owner, value = value, read_attribute(reads, value, key, f"{name}.{key}")
        if hasattr(type(value), "__get__") and not is_a(owner, (types.ModuleType, type)):
            reads.contents(owner, name)  # One of a container's methods may use all of it.
            reach.owners.append((owner, name))
            _use_held(reads, owner, name, reach)
            if type(value) is types.FunctionType:
                value = types.MethodType(value, owner)
        name = f"{name}.{key}"
    if value is not UNKNOWN and value is not MISSING:
        reads.see(value, name)
        reads.contents(value, name)
        reach.values.append((value, name))
        _use_held(reads, value, name, reach)


def _use_held(reads: Reads, holder: Any, name: str, reach: Reach) -> None:
    for value in held_by(reads, holder, name):
        (reads.inherit if reads.is_lasting(holder) else reads.see)(value, name)
        reads.contents(value, f"what {name} holds")
        reach.values.append((value, name))


def read_loosely(
    reads: Reads, value: Any, name: str, attributes: set[str], depth: int = 3
) -> list[tuple[Any, str]]:
    """Notes those of `attributes` that `value` or its items have, and returns their values."""
    found: list[tuple[Any, str]] = []
    value = behind_proxy(value)
    if depth == 0 or is_plain(value):
        return found
    if is_a(value, (dict, list, tuple, deque)) and len(value) <= 1000:
        if any(hasattr(type(value), key) for key in attributes):
            reads.contents(value, name)
        for item in list(dict.values(value) if is_a(value, dict) else value):
            found += read_loosely(reads, item, f"an item of {name}", attributes, depth - 1)
    for key in attributes if reads.is_lasting(value) or is_a(value, torch.Tensor) else ():
        inner = read_attribute(reads, value, key, f"{name}.{key}", must_exist=True)
        if inner is not UNKNOWN and inner is not MISSING:
            reads.contents(inner, f"{name}.{key}")
            found.append((inner, f"{name}.{key}"))
            found += read_loosely(reads, inner, f"{name}.{key}", attributes - {key}, depth - 1)
    return found


def _candidates(owner: Any, strings: set[str], is_formatted: bool) -> set[str]:
    """The attributes that a line with these strings may look up."""
    own = instance_dict(owner) if is_formatted else None
    return strings | {key for key in own or () if any(part and part in key for part in strings)}


def walk(reads: Reads, line: Line, scope: Scope) -> Reach:
    reach = Reach(loose=set(line.loose))
    for path in line.paths:
        _follow(reads, path, scope, reach)
    values = [value for value, _ in reach.values]
    if any(value is getattr or value is hasattr or value is setattr for value in values):
        keys = line.strings | {value for value in values if type(value) is str}
        for value, name in list(reach.values):
            for key in (
                _candidates(value, keys, line.is_formatted) if reads.is_lasting(value) else ()
            ):
                reads.contents(read_attribute(reads, value, key, f"{name}.{key}"), f"{name}.{key}")
    for value, name in list(reach.values):
        reads.asks_about_capture |= name.endswith("is_current_stream_capturing")
        if value is print:
            reach.effects.append(("output", "print"))
        elif is_a(value, Iterator) and not is_a(value, io.IOBase) and reads.is_lasting(value):
            reach.effects.append(("iterator", name))
        elif value is vars:
            for other, other_name in reach.values:
                reads.contents(read_attribute(reads, other, "__dict__", ""), f"vars({other_name})")
        elif reach.loose:
            read_loosely(reads, value, name, reach.loose)
    for owner, name in reach.owners if reach.loose else ():
        if is_a(owner, (dict, list, deque)):  # What `get` or `copy` returns lies inside it.
            read_loosely(reads, owner, name, reach.loose)
    return reach
