"""Cuts a fused update into launches that fill the GPU, and that can run side by side.

PyTorch's fused kernels give each block 65,536 elements of one tensor, however few blocks that
makes. So a small model's update takes as long as one block needs for that many.
"""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from .formulas import COUNTS

_TENSORS_IN_A_LAUNCH = 30  # The fewest that any of these kernels takes.
_BLOCK_ELEMENTS = 1 << 16
_LEAST_ELEMENTS = 1 << 12
_BLOCKS_WANTED = 128


class Item(NamedTuple):
    parameter: Tensor
    gradient: Tensor
    state: dict[str, Tensor]


def _cut(item: Item, elements: int) -> Iterator[Item]:
    if item.parameter.numel() <= elements or not item.parameter.is_contiguous():
        yield item
        return

    def parts(tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.detach().view(-1).split_with_sizes(sizes)

    whole, rest = divmod(item.parameter.numel(), elements)
    sizes = [elements] * whole + [rest] * (rest > 0)
    state = {key: parts(t) for key, t in item.state.items() if key not in COUNTS}
    for i, pair in enumerate(zip(parts(item.parameter), parts(item.gradient), strict=True)):
        yield Item(*pair, item.state | {key: tensors[i] for key, tensors in state.items()})


def launches(items: list[Item]) -> list[list[Item]]:
    """All tensors of an item have the same strides."""
    total, elements = sum(item.parameter.numel() for item in items), _LEAST_ELEMENTS
    while elements * _BLOCKS_WANTED < total:
        elements *= 2
    if elements < _BLOCK_ELEMENTS:
        items = [piece for item in items for piece in _cut(item, elements)]
    return [items[i : i + _TENSORS_IN_A_LAUNCH] for i in range(0, len(items), _TENSORS_IN_A_LAUNCH)]
