"""What a capture must put back, apart from the places that can be written."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..patches import replaced
from ..tensors import address_of, storage_key


class Undo:
    def __init__(self) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._memory: list[tuple[Tensor, Tensor]] = []
        self.unbacked: dict[int, torch.UntypedStorage] = {}
        """Storages that had no memory. FSDP2 gives them some for a while, as temporaries."""

    def keep_items(self, container: Any) -> None:
        is_mapping = issubclass(type(container), dict)
        self._containers.append((container, dict(container) if is_mapping else list(container)))

    def keep_memory(self, tensor: Tensor) -> None:
        """In case the run assigns to its `data`."""
        if address_of(tensor) != 0 and storage_key(tensor) not in self.unbacked:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                self._memory.append((tensor, tensor.data))

    def run(self) -> None:
        for storage in self.unbacked.values():
            storage.resize_(0)
        for tensor, memory in self._memory:
            if address_of(tensor) != address_of(memory):
                tensor.data = memory
        for container, before in self._containers:
            now = list(dict.keys(container) if type(before) is dict else container)
            if len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True)):
                container.clear()
                is_sequence = issubclass(type(container), (list, deque))
                (container.extend if is_sequence else container.update)(before)


@contextmanager
def modes_put_back() -> Iterator[None]:
    """If the run stops halfway: grad mode, and how far each GradScaler has come."""
    had_grad, stages = torch.is_grad_enabled(), {}
    check = torch.amp.GradScaler._check_scale_growth_tracker  # Each stage begins with it.

    def noting(scaler: Any, *args: Any) -> Any:
        if scaler not in stages:
            states = stages[scaler] = scaler._per_optimizer_states.copy()
            states.update({key: dict(state) for key, state in states.items()})
        return check(scaler, *args)

    try:
        with replaced(torch.amp.GradScaler, "_check_scale_growth_tracker", noting):
            yield
    except BaseException:
        torch.set_grad_enabled(had_grad)
        for scaler, states in stages.items():
            scaler._per_optimizer_states = states
        raise
