"""Facts about tensors that several parts need."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
"""The classes that add no behaviour of their own."""


def storage_key(tensor: Tensor) -> int:
    """Tells storages apart while they live."""
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else id(tensor)


def form_of(tensor: Tensor | None) -> Hashable:
    """What a graph depends on, apart from the address."""
    if tensor is None:
        return None
    strides = tensor.stride() if tensor.layout is torch.strided else tensor.layout
    return tensor.shape, strides, tensor.dtype, tensor.device


def address_of(tensor: Tensor) -> int:
    has_own = torch._C._has_storage(tensor) and not hasattr(tensor, "__tensor_flatten__")
    return int(tensor.data_ptr()) if has_own else 0


def is_unbacked(tensor: Tensor) -> bool:
    """Whether its storage has been resized to nothing."""
    has_elements = torch._C._has_storage(tensor) and tensor.numel() > 0
    return has_elements and tensor.untyped_storage().nbytes() == 0


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def inner_tensors(tensor: Tensor) -> Iterator[Tensor]:
    """Those that hold the data, which for a subclass that wraps others is not itself."""
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        if isinstance(inner := getattr(tensor, name), Tensor):
            yield from inner_tensors(inner)


def contents_of(tensor: Tensor) -> bytes:
    """Of a tensor on the host."""
    with torch._C._DisableTorchDispatch():
        flat = tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        return bytes(Tensor.numpy(flat.view(-1).view(torch.uint8)))


def without_repeats(tensor: Tensor) -> Tensor:
    """A view in which an expanded axis has one element, so that it can be written."""
    if 0 not in tensor.stride():
        return tensor
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided([n if step else min(n, 1) for n, step in sizes], tensor.stride())


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """Tensors made inside can be written later, whether or not inference mode is on."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def blank_like(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """With the same strides, also where they repeat or skip elements."""
    with ordinary_tensors():
        return torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device or tensor.device
        )
