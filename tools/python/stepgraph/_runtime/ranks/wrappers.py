"""Finds the DDP and FSDP2 modules that a run enters, and readies them."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..device import Device
from ..findings import Finding
from ..host_parts import running
from ..patches import replaced
from . import ddp
from .groups import is_distributed

_FSDP_STATE = "torch.distributed.fsdp._fully_shard._fsdp_state"


class Wrappers:
    """For one run. `outside` hides work from the run's observers."""

    def __init__(
        self, device: Device, outside: Callable[[], AbstractContextManager[None]], is_capture: bool
    ) -> None:
        self._device = device
        self._outside = outside
        self._is_capture = is_capture
        self._roots: list[Any] = []
        self.ddps: dict[Any, list[Finding]] = {}
        """Each with the hazards of its last forward pass."""
        self.is_settled = True
        """False if the run did work that later ones will not."""

    def findings(self) -> list[Finding]:
        return [finding for findings in self.ddps.values() for finding in findings]

    def notes(self) -> set[str]:
        note = "DistributedDataParallel: has a new reducer, and does not time itself"
        return {note} if self.ddps else set()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as scope:
            if is_distributed():
                kind = DistributedDataParallel
                self._precede(scope, kind, "_pre_forward", self._enter_ddp)
                assign = ddp.keeping_buffer_lists(kind._assign_modules_buffers)
                scope.enter_context(replaced(kind, "_assign_modules_buffers", assign))
            if fsdp := sys.modules.get(_FSDP_STATE):
                self._precede(scope, fsdp.FSDPState, "_root_pre_forward", self._enter_fsdp)
            yield

    def _precede(self, scope: ExitStack, kind: type, name: str, enter: Any) -> None:
        original = getattr(kind, name)

        @functools.wraps(original)
        def method(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            if getattr(running.body, "wrappers", None) is self and torch.is_grad_enabled():
                enter(wrapper)
            return original(wrapper, *args, **kwargs)

        scope.enter_context(replaced(kind, name, torch._disable_dynamo(method)))

    def _enter_ddp(self, module: Any) -> None:
        if module._use_python_reducer or module._delay_all_reduce_all_params:
            return
        with self._outside():
            if not self._is_capture and module not in self.ddps:
                if not ddp.is_renewed(module):
                    ddp.renew(module, self._device)
                    self.is_settled &= not ddp.is_renewed(module)
                ddp.settle(module)
            self.ddps[module] = ddp.hazards(module)

    def _enter_fsdp(self, state: Any) -> None:
        """After an evaluation, FSDP2 holds gathered parameters until a backward pass."""
        is_entry = state._is_root and state._state_ctx.iter_forward_root is None
        if is_entry and state not in self._roots:
            self._roots.append(state)
            self.is_settled &= not state._comm_ctx.post_forward_order
