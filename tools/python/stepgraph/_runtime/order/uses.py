"""The memory that an operator or a compiled kernel uses through its arguments."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..work.schemas import schema_of

aten = torch.ops.aten
# Schemas call these inputs. Batch norms write the first two, and cuDNN's RNNs the others.
_QUIETLY_WRITTEN = ("running_", "reserve", "dropout_state", "workspace")
# These go by the storage, and so reach past the view that they are given.
_PAST_VIEWS = ("as_strided", "resize", "_scatter", "_alias_", "rnn", "set_")
_PURE = (
    *(aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward),
    *(aten.index, aten.index_select, aten.gather, aten.embedding),
    *(aten._to_copy, aten.copy_, aten.clone, aten.cat),
)


class Access(enum.Enum):
    READ = enum.auto()
    """Beyond doubt. A check leaves it alone, since it may be large or filled by another thread."""
    DECLARED_READ = enum.auto()
    """A check saves it, in case the schema is wrong."""
    WRITE = enum.auto()


class Use(NamedTuple):
    begin: int
    end: int
    access: Access
    dtype: torch.dtype | None = None
    """None for scratch memory, whose contents do not matter afterwards."""


@dataclass(frozen=True)
class Traits:
    written: frozenset[str]
    read: Access
    stays_in_views: bool
    draws: bool


@cache
def traits_of(operator: Any) -> Traits | None:
    """None for an operator that is not PyTorch's own, which may keep any state."""
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace != "aten":
        return None
    schema = schema_of(operator)
    quiet = [name for name in schema.parameters if name.startswith(_QUIETLY_WRITTEN)]
    is_pure = operator.overloadpacket in _PURE or torch.Tag.pointwise in operator.tags
    return Traits(
        written=frozenset((*schema.written, *quiet)),
        read=Access.READ if is_pure else Access.DECLARED_READ,
        stays_in_views=not any(part in schema.name for part in _PAST_VIEWS),
        draws=torch.Tag.nondeterministic_seeded in operator.tags,
    )


def is_dense(tensor: Tensor) -> bool:
    """Whether one storage holds all that there is to it."""
    is_odd = tensor.is_nested or tensor.is_quantized or hasattr(tensor, "__tensor_flatten__")
    is_odd |= type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout is torch.strided and not is_odd and torch._C._has_storage(tensor)


def storage_use(tensor: Tensor, access: Access) -> Use:
    storage = tensor.untyped_storage()
    return Use(storage.data_ptr(), storage.data_ptr() + storage.nbytes(), access, tensor.dtype)


def view_use(tensor: Tensor, access: Access) -> Use:
    """From its first element to its last."""
    begin = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.itemsize
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.itemsize if tensor.numel() > 0 else 0
    return Use(begin, begin + size, access, tensor.dtype)


def operator_uses(traits: Traits, tensors: Iterable[tuple[str, Tensor]]) -> list[Use]:
    """Each tensor comes with its parameter's name."""
    use = view_use if traits.stays_in_views else storage_use
    return [use(t, Access.WRITE if name in traits.written else traits.read) for name, t in tensors]


def compiled_uses(kernel: Any, tensors: Iterable[tuple[str, Tensor]]) -> list[Use]:
    """Inductor's kernels have offsets of their own, and do not list new outputs as mutated.

    Its templates list nothing, though FlexAttention's adds to the gradients among its inputs.
    """
    is_template = kernel.heuristic_type.name == "TEMPLATE"

    def access(name: str) -> Access:
        is_read = name.startswith("in_ptr") and name not in kernel.mutated_arg_names
        return Access.READ if is_read and not is_template else Access.WRITE

    return [storage_use(tensor, access(name)) for name, tensor in tensors]
