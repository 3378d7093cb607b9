"""Lasting tensors on the host that a body writes.

It may if it leaves them as it found them, as DDP does with its table of used parameters.
"""

import torch
from torch import Tensor

from ..findings import Finding, Frames, here
from ..state.effects import CHANGE_HELP
from ..tensors import contents_of, storage_key


def changed_on_host(frames: Frames) -> Finding:
    consequence = "a replay runs no Python, so it would not"
    message = "the step changes a tensor on the host"
    return Finding("frozen-value", message, consequence, CHANGE_HELP, frames)


class HostWrites:
    def __init__(self, is_capture: bool) -> None:
        self._is_capture = is_capture
        self._before: dict[int, tuple[Tensor, Tensor, Frames]] = {}

    def has(self, tensor: Tensor) -> bool:
        return storage_key(tensor) in self._before

    def note(self, tensor: Tensor) -> None:
        """Before it is written."""
        if not self.has(tensor):
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
            self._before[storage_key(tensor)] = whole, whole.clone(), here()

    def settle(self) -> list[Finding]:
        """Where other code may look at them. What a capture has changed is put back."""
        findings = []
        while self._before:
            whole, before, frames = self._before.popitem()[1]
            if contents_of(whole) != contents_of(before):
                findings.append(changed_on_host(frames))
                if self._is_capture:
                    whole.untyped_storage().copy_(before.untyped_storage())
        return findings
