"""One operator or compiled kernel of a capture, and all the memory that it turns out to use."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .allocations import Allocations
from .uses import Access, Use

_GENERATOR_BYTES = 8  # A seed or an offset, which are written between replays.


@dataclass
class Operation:
    name: str
    site: tuple[str, int, str]
    stream: int
    uses: list[Use]
    """Through its arguments."""
    storages: list[Use]
    """The whole of theirs."""
    results: list[Use] = field(default_factory=list)
    allocated: range = range(0)
    draws: bool = False

    def all_uses(self, addresses: Iterable[int], allocations: Allocations) -> list[Use] | None:
        """`addresses` are those that its libraries' kernels have. None if one is a mystery."""
        made = allocations.made(self.allocated, self.stream)
        starts = {block.begin for block in made}
        if any(use.begin < use.end and use.begin not in starts for use in self.results):
            return None  # Then its inner temporaries may be missing too.
        scratch = [Use(block.begin, block.end, Access.WRITE) for block in made]
        for address in set(addresses):
            known = (*self.storages, *scratch)
            if any(use.begin <= address < use.end for use in known):
                continue
            # It may be cuBLAS's workspace, or a tensor that a kernel's offset merely points into.
            block = allocations.block_at(address, self.allocated.start)
            if block is not None and block.stream == self.stream:
                scratch.append(Use(block.begin, block.end, Access.WRITE))
            elif block is not None and self.draws and block.end - block.begin == _GENERATOR_BYTES:
                continue
            elif all(address != use.end for use in known):
                return None
        return [*scratch, *self.uses, *self.results]
