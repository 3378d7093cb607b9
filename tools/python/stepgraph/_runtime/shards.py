"""A DTensor, as FSDP2 makes its parameters, is handled through this rank's part of it."""

import sys
from typing import Any

from torch import Tensor


def is_sharded(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # It is slow to import.
    return module is not None and issubclass(type(value), module.DTensor)


def local(tensor: Any) -> Tensor:
    part: Tensor = tensor._local_tensor if is_sharded(tensor) else tensor
    return part


def is_laid_out_like(value: Any, parameter: Any) -> bool:
    """Whether their parts on this rank match element by element."""
    return (
        is_sharded(value)
        and value._spec.placements == parameter._spec.placements
        and value._spec.mesh == parameter._spec.mesh
    )


def local_gradient(parameter: Any, _key: str, _default: Any) -> Any:
    gradient = parameter.grad
    return gradient._local_tensor if is_laid_out_like(gradient, parameter) else gradient


def set_local_gradient(parameter: Any, _key: str, value: Any) -> None:
    if type(value) is Tensor:
        value = type(parameter)(value, parameter._spec, requires_grad=False)
    parameter.grad = value
