"""Arithmetic on a list of tensors, through PyTorch's foreach kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


class Each:
    """The other operand is an Each, a number, a 0-d tensor, or a vector of one number a tensor."""

    def __init__(self, tensors: Any) -> None:
        self.tensors: list[Tensor] = list(tensors)

    def _with(self, operator: Any, other: Any) -> "Each":
        """Left to choose the overload, PyTorch would read a 0-d tensor as a number."""
        if isinstance(other, Each):
            return Each(operator.List(self.tensors, other.tensors))
        if not isinstance(other, Tensor):
            return Each(operator.Scalar(self.tensors, other))
        other = other.to(self.tensors[0].dtype)
        if other.dim() == 0:
            return Each(operator.Tensor(self.tensors, other))
        return Each(operator.List(self.tensors, other.unbind()))

    def __add__(self, other: "Each | Tensor | float") -> "Each":
        return self._with(aten._foreach_add, other)

    def __sub__(self, other: "Each") -> "Each":
        return self._with(aten._foreach_sub, other)

    def __mul__(self, other: "Each | Tensor | float") -> "Each":
        return self._with(aten._foreach_mul, other)

    def __truediv__(self, other: "Each | Tensor | float") -> "Each":
        return self._with(aten._foreach_div, other)

    def __neg__(self) -> "Each":
        return Each(torch._foreach_neg(self.tensors))

    def __abs__(self) -> "Each":
        return Each(torch._foreach_abs(self.tensors))

    def sqrt(self) -> "Each":
        return Each(torch._foreach_sqrt(self.tensors))

    def sign(self) -> "Each":
        return Each(torch._foreach_sign(self.tensors))

    def maximum(self, other: "Each") -> "Each":
        return self._with(aten._foreach_maximum, other)

    def toward(self, other: "Each", share: Tensor | float) -> "Each":
        return self + (other - self) * share

    def map(self, function: Callable[..., Tensor], *others: "Each") -> "Each":
        return Each(map(function, self.tensors, *(other.tensors for other in others)))
