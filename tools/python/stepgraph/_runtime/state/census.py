"""The objects that there were before a run, as opposed to those that it makes."""

import gc
from collections import defaultdict
from types import CellType, FrameType
from typing import Any

from ..._native import core
from .places import MISSING, cell_value

_FROZEN_BY_PYTHON = 1000  # 3.12 keeps a few hundred immortal objects there.


def _all_objects() -> Any:
    if gc.get_freeze_count() <= _FROZEN_BY_PYTHON:
        return core().Objects()
    gc.collect()  # What the program has frozen is not listed, and freezing again takes all.
    gc.unfreeze()
    try:
        return core().Objects()
    finally:
        gc.freeze()


class Census:
    def __init__(self) -> None:
        self._objects = _all_objects()
        self._told: dict[int, tuple[object, bool]] = {}

    def __contains__(self, value: object) -> bool:
        told = self._told.get(id(value))
        return told[1] if told is not None else bool(self._objects.has(value))

    def set(self, value: object, is_lasting: bool) -> None:
        """The collector does not know every object, such as a dict of plain values."""
        self._told[id(value)] = value, is_lasting

    def cells_of(self, frame: FrameType) -> dict[str, list[CellType]]:
        """A frame does not show its cells, so they come from each function that it may be of."""
        names, found = frame.f_code.co_freevars, defaultdict(list)
        values = frame.f_locals if names else {}
        for function in self._objects.closures_of(frame.f_code) if names else ():
            cells = list(zip(names, function.__closure__, strict=True))
            if all(cell_value(cell) is values.get(name, MISSING) for name, cell in cells):
                for name, cell in cells:
                    found[name].append(cell)
        return found

    def clear(self) -> None:
        self._objects = None
        self._told.clear()
