"""What a Step keeps on the device for an optimizer: its counts, and its groups' numbers."""

import weakref
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..copies import Copies
from ..state.places import are_same
from ..tensors import ordinary_tensors
from .formulas import COUNTS

_CHANGES_BEFORE_FEEDING = 3


class Number:
    """One value of a group, which is sent to the device when it has changed."""

    def __init__(self, address: tuple[int, str, int | None], dtype: Any, device: Any) -> None:
        self._address = address
        self._sent: Any = None
        with ordinary_tensors():
            self.tensor = torch.empty((), dtype=dtype, device=device)

    def feed(self, optimizer: Optimizer, copies: Copies | None) -> None:
        index, key, part = self._address
        value = optimizer.param_groups[index][key]
        value = value if part is None else value[part]
        if isinstance(value, Tensor):
            if value.is_cuda:
                self.tensor.copy_(value.detach().view(()))
            else:
                self._send(value.item(), copies)
            self._sent = None
        elif value != self._sent:
            self._send(value, copies)

    def _send(self, value: float, copies: Copies | None) -> None:
        self.tensor.fill_(value) if copies is None else copies.fill(self.tensor, value)
        self._sent = value


class Placement:
    def __init__(self, optimizer: Optimizer) -> None:
        self._numbers: dict[Any, Number] = {}
        self._moved: set[str] = set()
        self._constants: dict[int, Any] = {}
        self._changes: Counter[int] = Counter()
        optimizer.register_state_dict_post_hook(self._as_without_a_step, prepend=True)

    def number(self, address: tuple[int, str, int | None], dtype: Any, device: Any) -> Number:
        if (address, dtype) not in self._numbers:
            self._numbers[address, dtype] = Number(address, dtype, device)
        return self._numbers[address, dtype]

    def note_constants(self, index: int, values: tuple[Any, ...]) -> None:
        """A fused kernel takes all but the rate by value, so each change costs a new capture."""
        if index in self._constants and not are_same(self._constants[index], values):
            self._changes[index] += 1
        self._constants[index] = values

    def changing_groups(self) -> set[int]:
        return {index for index, n in self._changes.items() if n >= _CHANGES_BEFORE_FEEDING}

    def move_counts(self, state: dict[str, Any], device: torch.device) -> None:
        for key in COUNTS:
            if isinstance(state.get(key), Tensor) and state[key].device != device:
                with ordinary_tensors():
                    state[key] = state[key].to(device)
                self._moved.add(key)

    def _on_host(self, state: dict[str, Any]) -> dict[str, Any]:
        return {key: state[key].cpu() for key in self._moved & state.keys()}

    def give_back(self, optimizer: Optimizer) -> None:
        """The optimizer's own step would wait for the device to read each count."""
        for state in optimizer.state.values():
            state.update(self._on_host(state))

    def _as_without_a_step(self, _optimizer: Optimizer, saved: dict[str, Any]) -> None:
        for index, state in saved["state"].items() if self._moved else ():
            saved["state"][index] = {**state, **self._on_host(state)}


_placements: "weakref.WeakKeyDictionary[Optimizer, Placement]" = weakref.WeakKeyDictionary()


def placement_of(optimizer: Optimizer) -> Placement:
    if optimizer not in _placements:
        _placements[optimizer] = Placement(optimizer)
    return _placements[optimizer]
