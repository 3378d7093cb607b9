"""Process groups: which one a collective uses, its channel, and what must go before it does."""

import atexit
import functools
import weakref
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.distributed as dist

from ..device import Device
from .channel import Channel

_NAMESPACES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")

_channels: dict[Any, Channel] = {}
_releases: dict[Any, list["weakref.WeakMethod[Callable[[Any], None]]"]] = {}


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def group_of(operator: Any, arguments: list[tuple[str, Any]]) -> Any:
    """None unless `operator` is a collective."""
    for name, value in arguments if operator.namespace in _NAMESPACES else ():
        if name in ("process_group", "group_name", "group"):
            if isinstance(value, str):
                return torch._C._distributed_c10d._resolve_process_group(cast(Any, value))
            is_boxed = isinstance(value, torch.ScriptObject)
            return dist.ProcessGroup.unbox(value) if is_boxed else value
    return None


def why_not_capturable(operator: Any, group: Any, tensors: list[Any], device: Device) -> str:
    name = operator.overloadpacket.__name__
    if "barrier" in name:
        return "it makes the host wait"
    if "send" in name or "recv" in name:
        return "the ranks agree on captures by group, and it involves only two of them"
    if any(tensor.device != device.device for tensor in tensors):
        return f"its tensors are not on {device.device}"
    return "" if device.can_capture(group) else "its group's backend is not NCCL"


def channel_of(group: Any) -> Channel:
    if group not in _channels:
        _channels[group] = Channel(group)
    return _channels[group]


def release_before_the_end(group: Any, release: Callable[[Any], None]) -> None:
    """NCCL's teardown waits for every graph that holds one of its collectives, for ever."""
    _watch_ends()
    _releases.setdefault(group, []).append(weakref.WeakMethod(release))


def _end(group: Any) -> None:
    _channels.pop(group, None)
    for reference in _releases.pop(group, ()):
        if release := reference():
            release(group)


def _end_all() -> None:
    for group in list(_releases):
        _end(group)


@functools.cache
def _watch_ends() -> None:
    """Not on destroy_process_group, since programs have imported that by name."""

    def preceded(method: Callable[..., Any]) -> Callable[..., Any]:
        def end(group: Any) -> Any:
            _end(group)
            return method(group)

        return end

    for name in ("shutdown", "abort"):
        setattr(dist.ProcessGroup, name, preceded(getattr(dist.ProcessGroup, name)))
    atexit.register(_end_all)
