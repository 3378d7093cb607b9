"""Puts off the reuse of freed memory, since a new tensor must wait for the last user of the old."""

from collections.abc import Iterable

import torch

from ..state.slots import storage_users

_LEAST_BYTES, _MOST_BYTES = 4 << 20, 64 << 20


def budget_for(allocated_bytes: int) -> int:
    return min(_LEAST_BYTES + allocated_bytes // 16, _MOST_BYTES)


class Delay:
    """Holds storages after their tensors have gone, up to about `budget` bytes of them."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._held: dict[int, torch.UntypedStorage] = {}
        self._last_uses: dict[int, int] = {}
        self._now = self._new_bytes = 0

    def note(
        self, used: Iterable[torch.UntypedStorage], made: Iterable[torch.UntypedStorage]
    ) -> None:
        """For each operation."""
        self._now += 1
        for storage in used:
            if storage._cdata in self._held:
                self._last_uses[storage._cdata] = self._now
        for storage in made:
            if storage._cdata not in self._held and storage.nbytes() <= self._budget // 2:
                self._held[storage._cdata], self._last_uses[storage._cdata] = storage, self._now
                self._new_bytes += storage.nbytes()
        if self._new_bytes > self._budget // 8:
            self._new_bytes = 0
            self._trim()

    def _trim(self) -> None:
        """Large and old ones go first: they cost most, and their users are least in the way."""
        sizes = {key: s.nbytes() for key, s in self._held.items() if storage_users(s) == 0}
        excess = sum(sizes.values()) - self._budget
        for key in sorted(sizes, key=lambda key: sizes[key] * (self._last_uses[key] - self._now)):
            if excess <= 0:
                return
            excess -= sizes[key]
            del self._held[key], self._last_uses[key]

    def release(self) -> None:
        self._held.clear()
        self._last_uses.clear()
