"""Operators that make the host wait for a value, which no graph can do."""

from typing import Any

import torch
from torch import Tensor

from ..findings import TORCH, Finding, here

aten = torch.ops.aten
PUTS = (aten.index_put, aten.index_put_, aten._index_put_impl_)
_BY_ARGUMENTS = (aten.index, *PUTS, aten.repeat_interleave)


def _masks(indices: Any) -> list[Tensor]:
    return [index for index in indices if index is not None and index.dtype is torch.bool]


def is_masked_fill(operator: Any, args: Any) -> bool:
    """PyTorch turns `x[mask] = number` into masked_fill_, which needs no count of the mask."""
    if operator.overloadpacket not in PUTS or (len(args) > 3 and args[3]):
        return False
    indices = [index for index in args[1] if index is not None]
    return len(indices) == len(_masks(indices)) == 1 and args[2].numel() == 1 and args[2].is_cpu


def returns_value(operator: Any) -> bool:
    return torch.Tag.data_dependent_output in operator.tags


def has_shape_from_values(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if operator.overloadpacket not in _BY_ARGUMENTS:
        return torch.Tag.dynamic_output_shape in operator.tags
    if operator.overloadpacket is aten.repeat_interleave:
        return kwargs.get("output_size") is None
    return bool(_masks(args[1])) and not is_masked_fill(operator, args)


def may_wait(operator: Any) -> bool:
    """False if `returns_value` and `has_shape_from_values` are false for all arguments."""
    by_arguments = operator.overloadpacket in _BY_ARGUMENTS
    return by_arguments or returns_value(operator) or has_shape_from_values(operator, (), {})


def read_of_value(what: str) -> Finding:
    frames = here()
    fix = (
        "return the tensor and read it outside; choose with torch.where in place of `if`; or "
        "move the read into a function that is marked with stepgraph.eager"
    )
    if any(file.startswith(TORCH + "distributions/") for file, _, _ in frames):
        fix = "make the distribution with validate_args=False"
    consequence = "a replay runs no Python, so nothing there could use the value"
    return Finding("host-sync", f"the step reads {what} on the host", consequence, fix, frames)


def read_of_shape(operator: Any) -> Finding:
    return Finding(
        "host-sync",
        f"the shape of the result of {operator.overloadpacket.__name__} depends on values",
        "a graph's shapes are fixed, and the host would have to wait to learn this one",
        "keep the full shape, and mask with torch.where or masked_fill",
        here(),
    )
