"""Stands in for PyTorch's functions while a body runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_originals: dict[int, Any] = {}


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """For an attribute of a class or a module."""
    had, before = name in vars(owner), vars(owner).get(name)
    _originals[id(value)] = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before) if had else delattr(owner, name)
        del _originals[id(value)]


def original_of(value: Any) -> Any:
    """What a guard will find between calls, where a body has found `value`."""
    return original_of(_originals[id(value)]) if id(value) in _originals else value
