"""Objects whose code is in C, and hands on or reads what they hold where no line shows it."""

import contextvars
import functools
import gc
import operator
import types
import weakref
from typing import Any

from ..findings import is_users_file
from .places import MISSING
from .reads import Reads, is_a, members_of

_CACHED = type(functools.cache(print))
_VIEWS = {types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())}


def behind_proxy(value: Any) -> Any:
    try:
        return value.__repr__.__self__ if type(value) in weakref.ProxyTypes else value
    except (ReferenceError, AttributeError):
        return value


def _cached_results(function: Any) -> list[Any]:
    """A cache with a bound shows its results directly, and one without in its dict."""
    held = [part for part in gc.get_referents(function) if part is not vars(function)]
    return [x for part in held for x in (part.values() if type(part) is dict else [part])]


def _still_holds(members: set[Any], function: Any) -> bool:
    return members <= members_of(_cached_results(function))


def _context_value(variable: Any) -> Any:
    return members_of([variable.get(MISSING)])


def held_by(reads: Reads, value: Any, name: str) -> list[Any]:
    """Notes what `value` depends on, and returns what using it may use."""
    kind = type(value)
    if kind is types.BuiltinMethodType:
        owner = value.__self__
        return [] if owner is None or is_a(owner, (types.ModuleType, type)) else [owner]
    if kind in _VIEWS:
        return gc.get_referents(value) if reads.is_lasting(value) else []
    if kind is operator.attrgetter:
        return list(value.__reduce__()[1])
    if kind is weakref.ref:
        return [value()]
    if is_a(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if kind is contextvars.ContextVar:
        reads.probe(_context_value, value, name)
        return [value.get(None)]
    code = getattr(value.__wrapped__, "__code__", None) if kind is _CACHED else None
    if code is not None and is_users_file(code.co_filename):  # Libraries have too many.
        results = _cached_results(value)
        if id(value) not in reads.caches:
            reads.caches.add(id(value))
            probe = functools.partial(_still_holds, members_of(results))
            reads.probe(probe, value, f"the cache of {name}")
        return results
    return []
