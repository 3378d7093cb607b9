"""The memory that a check saves around a run, and what each part of it holds afterwards."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import torch

from .uses import Access, Use


class Region(NamedTuple):
    begin: int
    end: int
    dtype: torch.dtype | None
    """None if it is not compared."""
    writer: int
    """The operation that uses it last."""


def _paint(regions: list[Region], new: Region) -> None:
    first = bisect_right(regions, new.begin, key=attrgetter("end"))
    last = bisect_left(regions, new.end, key=attrgetter("begin"))
    parts = [new]
    if first < last:
        parts = [regions[first]._replace(end=new.begin), new]
        parts.append(regions[last - 1]._replace(begin=new.end))
    regions[first:last] = [part for part in parts if part.begin < part.end]


def regions_of(run: Iterable[tuple[int, list[Use]]]) -> list[Region]:
    """From each operation's number and uses. They are sorted, and do not overlap."""
    uses = [(number, use) for number, own in run for use in own if use.begin < use.end]
    regions: list[Region] = []
    for access in (Access.DECLARED_READ, Access.WRITE):
        for number, use in uses:
            if use.access is access:
                dtype = use.dtype if access is Access.WRITE else None
                _paint(regions, Region(use.begin, use.end, dtype, number))
    return regions
