"""Passes texts between the ranks of a process group, without waiting for the device."""

import hashlib
from typing import Any

import torch
import torch.distributed as dist

from ..tensors import ordinary_tensors


class Channel:
    """Making one, and each call, is collective. It raises RuntimeError if a rank has gone."""

    def __init__(self, group: Any) -> None:
        store = dist.PrefixStore("stepgraph", group.get_group_store())
        timeout = group._get_backend(group._device_types[0]).options._timeout
        self._gloo: Any = dist.ProcessGroupGloo(store, group.rank(), group.size(), timeout)
        self._highest = dist.AllreduceOptions()
        self._highest.reduceOp = dist.ReduceOp(dist.ReduceOp.MAX)
        with ordinary_tensors():
            self._numbers = torch.empty(2, dtype=torch.int64, device="cpu")
        self._view = self._numbers.numpy()

    def _extremes(self, number: int) -> tuple[int, int]:
        self._view[:] = -number, number
        self._gloo.allreduce([self._numbers], self._highest).wait()
        return -int(self._view[0]), int(self._view[1])

    def is_unanimous(self, text: str) -> bool:
        digest = hashlib.blake2b(text.encode(), digest_size=7).digest()
        lowest, highest = self._extremes(int.from_bytes(digest, "little"))
        return lowest == highest

    def gather(self, text: str) -> list[str]:
        """Every rank's, padded with spaces."""
        data = bytearray(text.encode())
        with ordinary_tensors():
            own = torch.frombuffer(data.ljust(self._extremes(len(data))[1]), dtype=torch.uint8)
            every = [torch.empty_like(own) for _ in range(self._gloo.size())]
        self._gloo.allgather([every], [own]).wait()
        return [part.numpy().tobytes().decode() for part in every]
