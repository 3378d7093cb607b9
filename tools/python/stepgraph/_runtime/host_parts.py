"""Parts of a body that run on the host in every call, between two segments of its graph."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, Protocol

import torch
from torch.optim.lr_scheduler import LRScheduler

from .patches import replaced

P = ParamSpec("P")


class _Runner(Protocol):
    def host_part(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...


class _Running(threading.local):
    body: Any = None
    """The run of a Step's body that this thread is in, unless it is in a host part of it."""


running = _Running()


def eager(function: Callable[P, Any]) -> Callable[P, Any]:
    """Marks a function that runs on the host in every call of a Step, in its place.

    It may read the device, print, and change state that the step does not read. It takes the step's
    variables as arguments and must return None, so it passes results on by writing to a tensor on
    the device or to a Value. It must not assign a gradient, or come between the forward and
    backward passes of an activation checkpoint. Outside a Step the mark has no effect.
    """
    if not callable(function):
        raise TypeError(f"stepgraph.eager takes a function, not {type(function).__name__}")

    def part(*args: P.args, **kwargs: P.kwargs) -> Any:
        body: _Runner | None = running.body
        return function(*args, **kwargs) if body is None else body.host_part(function, args, kwargs)

    marked: Callable[P, Any] = torch._disable_dynamo(functools.wraps(function)(part))
    return marked


def _family(base: type) -> set[type]:
    return {base}.union(*map(_family, base.__subclasses__()))


@contextmanager
def schedulers_as_parts() -> Iterator[None]:
    with ExitStack() as scope:
        for kind in _family(LRScheduler):
            if "step" in vars(kind):
                scope.enter_context(replaced(kind, "step", eager(vars(kind)["step"])))
        yield
