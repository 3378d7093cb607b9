"""Reads a paused tensor's copy on the host."""

import ctypes
import weakref
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    import torch


def get_cpu_backup(x: "torch.Tensor", zero_copy: bool = False) -> "torch.Tensor | None":
    """The values of `x`, on the host, if its tag is paused with a backup. Otherwise None.

    With `zero_copy` the result is the backup itself: what is written to it before `resume` reaches
    the device, and the tag's next pause may overwrite it.
    """
    import torch

    if not x.is_cuda:
        raise ValueError(f"only a CUDA tensor has a backup, and this one is on {x.device}")
    storage, library, hold = x.untyped_storage(), _native.library(), ctypes.c_void_p()
    library.stepgraph_hold_backup.restype = ctypes.c_void_p
    address = library.stepgraph_hold_backup(
        x.device.index, ctypes.c_void_p(storage.data_ptr()), ctypes.byref(hold)
    )
    if not address:
        return None
    backup = (ctypes.c_byte * storage.nbytes()).from_address(address)
    weakref.finalize(backup, library.stepgraph_drop_backup, hold).atexit = False
    whole = torch.frombuffer(backup, dtype=torch.uint8).untyped_storage()
    view = torch.empty(0, dtype=x.dtype, device="cpu")
    view.set_(whole, x.storage_offset(), x.shape, x.stride())
    return view if zero_copy else view.clone()
