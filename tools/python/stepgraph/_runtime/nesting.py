"""Tensors and plain values inside containers, as arguments and results have them."""

import copy
import dataclasses
import enum
from collections import UserDict, deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy
import torch

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, numpy.generic),
)
_SEQUENCES = (tuple, list, deque)
_MAPPINGS = (dict, UserDict)


def is_plain(value: object) -> bool:
    """Whether it is immutable and compared by value."""
    return issubclass(type(value), _PLAIN) or (type(value) is tuple and all(map(is_plain, value)))


def plain_key(value: Any) -> tuple[Any, ...]:
    """Equal for plain values that act alike, which 1 and True, or 0.0 and -0.0, do not."""
    if type(value) is tuple:
        return tuple(map(plain_key, value))
    return type(value), repr(value) if isinstance(value, (float, numpy.floating)) else value


def items_of(node: Any) -> list[tuple[Any, Any]] | None:
    """The keys and children of a container, or None for anything else."""
    if isinstance(node, (torch.Tensor, torch.nn.Module, torch.Size)):
        return None
    if isinstance(node, _SEQUENCES):
        return list(enumerate(node))
    if isinstance(node, _MAPPINGS):
        return list(node.items())
    if isinstance(node, SimpleNamespace):
        return list(vars(node).items())
    if dataclasses.is_dataclass(type(node)):
        names = [field.name for field in dataclasses.fields(node)]
        names += [name for name in getattr(node, "__dict__", ()) if name not in names]
        return [(name, getattr(node, name)) for name in names if hasattr(node, name)]
    return None


def refill(node: Any, items: list[tuple[Any, Any]]) -> None:
    """Makes these the items of a mutable container."""
    if isinstance(node, (list, deque)):
        node.clear()
        node.extend(child for _, child in items)
        return
    is_mapping = isinstance(node, _MAPPINGS)
    for key in dict(items_of(node) or ()).keys() - dict(items).keys():
        node.__delitem__(key) if is_mapping else object.__delattr__(node, key)
    for key, child in items:
        node.__setitem__(key, child) if is_mapping else object.__setattr__(node, key, child)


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
