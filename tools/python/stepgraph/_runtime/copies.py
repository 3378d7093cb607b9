"""Folds the copies and fills around a replay into one launch."""

import struct

import torch
from torch import Tensor

from .._native import core

_PACKERS = {torch.float32: struct.Struct("<f4x"), torch.float64: struct.Struct("<d")}
_LARGEST_FLOAT = torch.finfo(torch.float32).max


def _is_bare(tensor: Tensor) -> bool:
    """Whether its bytes are all that there is to it."""
    return (
        type(tensor) is Tensor
        and tensor.is_cuda
        and tensor.layout is torch.strided
        and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized or tensor.is_nested)
    )


def _has_no_gaps(tensor: Tensor) -> bool:
    if tensor.is_contiguous():
        return True
    covered = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step != covered:
            return False
        covered *= size
    return True


class Copies:
    """What it is given happens at once, or else in `flush`, so none may depend on another."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pending: list[tuple[int, int, int, bool]] = []

    def _fits(self, tensor: Tensor) -> bool:
        return _is_bare(tensor) and tensor.device == self._device and _has_no_gaps(tensor)

    def copy(self, to: Tensor, source: Tensor) -> None:
        """Both have one shape and type, and stay alive until the flush."""
        is_alike = self._fits(source) and _is_bare(to) and to.stride() == source.stride()
        if is_alike and (address := source.data_ptr()):
            self._pending.append((to.data_ptr(), address, source.nbytes, False))
        else:
            to.copy_(source.detach() if source.requires_grad else source)

    def clone(self, source: Tensor) -> Tensor:
        """`source` is detached."""
        if not self._fits(source):
            return source.clone()
        made = torch.empty_like(source)
        self.copy(made, source)
        return made

    def fill(self, to: Tensor, value: float) -> None:
        """`to` has one element."""
        is_plain = type(value) in (int, float) and abs(value) <= _LARGEST_FLOAT
        if is_plain and to.dtype in _PACKERS and to.is_cuda:
            bits = int.from_bytes(_PACKERS[to.dtype].pack(value), "little")
            self._pending.append((to.data_ptr(), bits, to.nbytes, True))
        else:
            to.fill_(value)

    def flush(self) -> None:
        if self._pending:
            pending, self._pending = self._pending, []
            core().copy_together(torch._C._cuda_getCurrentRawStream(self._device.index), pending)

    def __enter__(self) -> "Copies":
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
