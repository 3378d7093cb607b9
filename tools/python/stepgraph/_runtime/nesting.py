"""Tensors and plain values inside containers, as arguments and results have them."""

import copy
import dataclasses
import enum
import sys
from collections import UserDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
import torch

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, numpy.generic),
)
_LISTS = (list, deque)
_MAPPINGS = (dict, UserDict)


def is_plain(value: object) -> bool:
    """Whether it is immutable and compared by value."""
    return issubclass(type(value), _PLAIN) or (type(value) is tuple and all(map(is_plain, value)))


def plain_key(value: Any) -> tuple[Any, ...]:
    """Equal for plain values that act alike, which 1 and True, or 0.0 and -0.0, do not."""
    if type(value) is tuple:
        return tuple(map(plain_key, value))
    return type(value), repr(value) if isinstance(value, (float, numpy.floating)) else value


class Attribute(NamedTuple):
    """The key of a child that is not an item."""

    name: str


def _is_tensordict(node: Any) -> bool:
    return type(node) is getattr(sys.modules.get("tensordict"), "TensorDict", None)


def layout_of(node: Any) -> tuple[Any, ...]:
    """What a container has apart from its children."""
    if _is_tensordict(node):
        return type(node), node.batch_size, node.device, *node.names
    if isinstance(node, deque):
        return type(node), node.maxlen
    return type(node), node.default_factory if isinstance(node, defaultdict) else None


def _variables(node: Any) -> dict[str, Any]:
    """They may be its items, as after `self.__dict__ = self`."""
    return vars(node) if type(node).__dictoffset__ else {}


def _attributes(node: Any) -> list[tuple[Attribute, Any]]:
    """Of a subclass. A tokenizer's `_encodings` are new in every batch, and no model reads them."""
    own = _variables(node)
    if not own or own is node:
        return []
    left_out = ("data", "_encodings") if isinstance(node, UserDict) else ()
    return [(Attribute(name), value) for name, value in own.items() if name not in left_out]


def items_of(node: Any) -> list[tuple[Any, Any]] | None:
    """The keys and children of a container, or None for anything else."""
    if isinstance(node, (torch.Tensor, torch.nn.Module, torch.Size)):
        return None
    if isinstance(node, tuple):
        return list(enumerate(node))
    if isinstance(node, _LISTS):
        return [*enumerate(node), *_attributes(node)]
    if isinstance(node, _MAPPINGS):
        return [*node.items(), *_attributes(node)]
    if isinstance(node, SimpleNamespace):
        return [(Attribute(name), value) for name, value in vars(node).items()]
    if dataclasses.is_dataclass(type(node)):
        names = [field.name for field in dataclasses.fields(node)]
        names += [name for name in _variables(node) if name not in names]
        return [(Attribute(name), getattr(node, name)) for name in names if hasattr(node, name)]
    return list(node.items()) if _is_tensordict(node) else None


def refill(node: Any, items: list[tuple[Any, Any]]) -> None:
    """Makes these the children of a mutable container."""
    if isinstance(node, _LISTS):
        node.clear()
        node.extend(child for key, child in items if type(key) is int)
        items = [item for item in items if type(item[0]) is Attribute]
    kept = dict(items)
    for key, _ in items_of(node) or ():
        if key not in kept and type(key) is Attribute:
            with suppress(AttributeError):  # It may have gone with the item of its name.
                object.__delattr__(node, key.name)
        elif key not in kept and not isinstance(node, _LISTS):
            del node[key]
    for key, child in items:
        if type(key) is Attribute:
            object.__setattr__(node, key.name, child)
        else:
            node[key] = child


def map_leaves(
    node: Any, convert: Callable[[Any], Any], copies: list[tuple[Any, Any]] | None = None
) -> Any:
    """A copy with converted leaves. `copies` gains each mutable container with its copy."""
    items = items_of(node)
    if items is None:
        return convert(node)
    items = [(key, map_leaves(child, convert, copies)) for key, child in items]
    if isinstance(node, tuple):
        children = [child for _, child in items]
        return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)
    made = copy.copy(node)
    if _variables(node) is node:
        made.__dict__ = made
    refill(made, items)
    if copies is not None:
        copies.append((node, made))
    return made


def leaves_of(node: Any) -> Iterator[Any]:
    items = items_of(node)
    if items is None:
        yield node
    for _, child in items or ():
        yield from leaves_of(child)


def tensors_of(node: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(node) if isinstance(leaf, torch.Tensor)]
