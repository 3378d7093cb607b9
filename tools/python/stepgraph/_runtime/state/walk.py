"""Follows the paths of one line of code over the objects that they lead to."""

import builtins
import importlib.util
import itertools
import re
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any

import torch

from ..nesting import is_plain
from ..tensors import PLAIN_TENSORS
from .attributes import instance_dict, read_attribute
from .bytecode import Line, Path
from .holders import behind_proxy, held_by
from .outside import Act, acts_of_method, acts_of_value, seeds
from .places import MISSING
from .reads import UNKNOWN, Reads, is_a

_LOOKUPS = {*map(id, (getattr, hasattr, setattr, attrgetter, object.__getattribute__))}
_BETWEEN_WORDS = re.compile(r"%\w|{.*?}|\.")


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
    looked_into: list[tuple[Any, str]] = field(default_factory=list)
    """Those in which it may look up an attribute whose name it computes."""
    acts: list[Act] = field(default_factory=list)


def _root(reads: Reads, path: Path, scope: Scope) -> Any:
    kind, name = path.root
    if kind == "module":
        package = (scope.globals or {}).get("__package__")
        is_known = scope.globals is not None and (package or not name.startswith("."))
        full_name = importlib.util.resolve_name(name, package) if is_known else ""
        return sys.modules.get(full_name, UNKNOWN)
    if kind == "name":  # Of code that `eval` runs, or the body of a class.
        kind = "local" if name in scope.locals and scope.locals is not scope.globals else "global"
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


def _follow(reads: Reads, path: Path, scope: Scope, reach: Reach) -> tuple[Any, str]:
    """Returns what lies at its end, with a name for that."""
    value, name = _root(reads, path, scope), path.root.value
    if name == "self" and value is not UNKNOWN:
        name = type(value).__name__
    for index, (kind, key) in enumerate(path.steps):
        if value is UNKNOWN or value is MISSING:
            rest = path.steps[index:]
            reach.loose.update(key if kind == "attribute" else "__getitem__" for kind, key in rest)
            return UNKNOWN, name
        value = behind_proxy(value)
        reads.see(value, name)
        if kind != "attribute":
            key = _follow(reads, key, scope, Reach())[0] if kind == "path" else key
            owner, name = value, f"{name}[{key!r}]" if is_plain(key) else f"{name}[...]"
            if (value := reads.item(owner, key, name)) is UNKNOWN:
                _use(reads, owner, name, reach)
            continue
        if key == "get" and is_a(value, dict) and index + 1 < len(path.steps):
            continue
        if scope.globals is not None and seeds(value, key):
            reach.acts.append(Act("seed", f"{name}.{key}"))
        reach.acts += acts_of_method(reads, value, key, name)
        owner, value = value, read_attribute(reads, value, key, f"{name}.{key}")
        if hasattr(type(value), "__get__") and not is_a(owner, (types.ModuleType, type)):
            reads.contents(owner, name)  # One of a container's methods may use all of it.
            reach.owners.append((owner, name))
            _use_held(reads, owner, name, reach)
            if type(value) is types.FunctionType:
                value = types.MethodType(value, owner)
        name = f"{name}.{key}"
    return value, name


def _use(reads: Reads, value: Any, name: str, reach: Reach) -> None:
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


def _yet_to_read(reads: Reads, items: list[Any], attributes: set[str]) -> Iterator[Any]:
    """A comprehension's line runs for each of a model's parameters, and leads to them all.

    Unless a tensor has such an attribute of its own, a second reading notes nothing new.
    """
    done = reads.loosely_read[frozenset(attributes), reads.late is None]
    for item in items:
        is_usual = type(item) in PLAIN_TENSORS and attributes.isdisjoint(vars(item))
        if is_usual and "__dict__" not in attributes:
            key = id(item) if reads.is_lasting(item) else type(item)
            if key in done:
                continue
            done.add(key)
        yield item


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
        items = list(dict.values(value) if is_a(value, dict) else value)
        for item in _yet_to_read(reads, items, attributes) if depth > 1 else ():
            found += read_loosely(reads, item, f"an item of {name}", attributes, depth - 1)
    if "__match_args__" in attributes:
        attributes = attributes | set(getattr(type(value), "__match_args__", ()))
    for key in attributes if reads.is_lasting(value) or is_a(value, torch.Tensor) else ():
        inner = read_attribute(reads, value, key, f"{name}.{key}", must_exist=True)
        if inner is not UNKNOWN and inner is not MISSING:
            reads.contents(inner, f"{name}.{key}")
            found.append((inner, f"{name}.{key}"))
            found += read_loosely(reads, inner, f"{name}.{key}", attributes - {key}, depth - 1)
    return found


def look_up(reads: Reads, owners: list[tuple[Any, str]], keys: set[str]) -> None:
    """Notes these attributes, also where they are absent."""
    for (owner, name), key in itertools.product(owners, keys):
        reads.contents(read_attribute(reads, owner, key, f"{name}.{key}"), f"{name}.{key}")


def _strings(line: Line, reach: Reach) -> set[str]:
    return line.strings | {it for it, _ in (*reach.values, *reach.owners) if type(it) is str}


def _read_by_name(reads: Reads, line: Line, reach: Reach) -> None:
    """Any string of the line may name an attribute, or be a part of its name."""
    words = {word for text in _strings(line, reach) for word in _BETWEEN_WORDS.split(text) if word}
    reach.loose |= words
    reach.looked_into = [it for it in (*reach.values, *reach.owners) if reads.is_lasting(it[0])]
    for owner in reach.looked_into:
        own = instance_dict(owner[0]) if line.is_formatted else None
        built = {key for key in own or () if any(word.lower() in key.lower() for word in words)}
        look_up(reads, [owner], words | built)


def _read_as_c_would(reads: Reads, line: Line, scope: Scope, reach: Reach) -> None:
    """Notes what the built-in functions of the line read, which no path shows."""
    values = [value for value, _ in reach.values]
    used = {*map(id, values), *(id(type(value)) for value in values)}
    if id(globals) in used and scope.globals is not None:
        for key in _strings(line, reach):
            _use(reads, reads.entry(scope.globals, key, key), key, reach)
    if not used.isdisjoint(_LOOKUPS):
        _read_by_name(reads, line, reach)
    if id(vars) in used:
        reach.loose.add("__dict__")
    if id(itemgetter) in used:
        reach.loose.add("__getitem__")
    if id(super) in used and scope.globals is not None:
        for base in type(scope.locals.get("self")).__mro__:
            read_loosely(reads, base, base.__name__, reach.loose)


def walk(reads: Reads, line: Line, scope: Scope) -> Reach:
    reach = Reach(loose=set(line.loose))
    for path in line.paths:
        _use(reads, *_follow(reads, path, scope, reach), reach)
    _read_as_c_would(reads, line, scope, reach)
    for value, name in reach.values:
        reads.asks_about_capture |= name.endswith("is_current_stream_capturing")
        reach.acts += acts_of_value(reads, value, name)
        if reach.loose:
            read_loosely(reads, value, name, reach.loose)
    for owner, name in reach.owners if reach.loose else ():
        if is_a(owner, (dict, list, deque)):  # What `get` or `copy` returns lies inside it.
            read_loosely(reads, owner, name, reach.loose)
    return reach
