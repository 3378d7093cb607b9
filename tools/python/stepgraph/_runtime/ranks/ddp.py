"""Makes a DistributedDataParallel capturable, as its user built it."""

import functools
import gc
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist

from ..device import Device
from ..findings import Finding, here
from ..state.places import are_same


class _Untimed:
    """A logger without DDP's timing of itself, which waits for events that a capture recorded."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def set_runtime_stats_and_log(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)


def is_renewed(ddp: Any) -> bool:
    return isinstance(ddp.logger, _Untimed)


def _has_unlisted_hook(ddp: Any) -> bool:
    return not ddp._comm_hooks and "comm_hook" in ddp._get_ddp_logging_data()


def hazards(ddp: Any) -> list[Finding]:
    """Of a forward pass that has gradients enabled."""
    if not is_renewed(ddp):
        message = "this DistributedDataParallel has a hook that cannot be registered again"
        consequence = "its reducer must be made anew on the stream of the capture"
        fix = "use register_comm_hook, and autocast in place of mixed_precision"
        return [Finding("outside-dependency", message, consequence, fix, here())]
    if ddp.find_unused_parameters and not ddp.require_backward_grad_sync:
        message = "the step ends under no_sync, with find_unused_parameters"
        consequence = "DDP notes on the host which parameters were used, and a replay would not"
        fix = "turn find_unused_parameters off, or put all the passes of an update in one step"
        return [Finding("frozen-value", message, consequence, fix, here())]
    return []


def _drop_reducer(ddp: Any) -> None:
    """Its gradient nodes are used again while it lives, and torch.compile copies attributes."""
    reducer = ddp.reducer
    for holder in (vars(ddp), *gc.get_referrers(reducer)):
        if type(holder) is dict and holder.get("reducer") is reducer:
            holder.update(reducer=None, logger=None)


def renew(ddp: Any, device: Device) -> None:
    """Gives it a new reducer, if it can. All ranks must, since that rebuilds its buckets.

    A reducer holds gradient nodes that are bound to the stream it was made on. The default stream
    cannot take part in a capture. And one that a capture left halfway refuses to go on.
    """
    if ddp.mixed_precision is not None or _has_unlisted_hook(ddp):
        return
    buckets = ddp.reducer._get_zeros_like_grad_buckets()
    reduced = {id(parameter) for bucket in buckets for parameter in bucket.parameters()}
    del buckets
    with ExitStack() as scope:
        for parameter in ddp.module.parameters():  # It may have been frozen or thawed since.
            scope.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(id(parameter) in reduced)
        parameters, are_sparse = ddp._build_params_for_reducer()
        names = ddp._build_debug_param_to_name_mapping(parameters)
        ddp._remove_autograd_hooks()
        _drop_reducer(ddp)
        with device.on_capture_stream():
            ddp._ddp_init_helper(parameters, are_sparse, names, ddp.static_graph)
    if ddp.static_graph:
        ddp.static_graph = False
        ddp._set_static_graph()
    for hook, state in ddp._comm_hooks:
        dist._register_comm_hook(ddp.reducer, state, hook)
    ddp.logger = _Untimed(ddp.logger)
    # Eager calls run on other streams than the nodes', and on purpose.
    if warn := getattr(torch.autograd.graph, "set_warn_on_accumulate_grad_stream_mismatch", None):
        warn(False)
    ddp._has_rebuilt_buckets = False
    ddp.use_side_stream_for_tensor_copies = False  # That stream would not join a capture.


def keeping_buffer_lists(assign: Callable[[Any], None]) -> Callable[[Any], None]:
    """Each forward pass lists the buffers anew, which would be a change of host state."""

    @functools.wraps(assign)
    def assign_if_changed(ddp: Any) -> None:
        before = vars(ddp).get("modules_buffers"), vars(ddp).get("named_module_buffers")
        assign(ddp)
        if before[1] and are_same(
            *(tuple(d.items()) for d in (before[1], ddp.named_module_buffers))
        ):
            ddp.modules_buffers, ddp.named_module_buffers = before

    return assign_if_changed


def settle(ddp: Any) -> None:
    """Does now the one rebuild of its buckets, which would otherwise come in a forward pass."""
    if ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True
