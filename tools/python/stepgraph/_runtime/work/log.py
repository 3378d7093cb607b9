"""The operators of one run, and how two runs differ."""

import hashlib
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..findings import Finding, Frames
from ..nesting import is_plain, plain_key
from ..tensors import contents_of


class Operation(NamedTuple):
    name: str
    forms: tuple[Any, ...]
    values: tuple[tuple[str, Any], ...]
    """Each argument that a graph would freeze, by name."""
    addresses: tuple[int, ...]
    """Of each tensor, or 0 for one that does not outlive the step."""
    frames: Frames


def frozen(value: Any) -> Any:
    """A plain value that stands for what a graph would keep of `value`."""
    if isinstance(value, Tensor):
        if value.numel() <= 8:
            with torch._C._DisableTorchDispatch():
                return tuple(Tensor.tolist(value.detach().flatten()))
        return f"data with the hash {hashlib.sha256(contents_of(value)).hexdigest()[:12]}"
    return value if is_plain(value) else type(value).__name__


def _show(value: Any) -> str:
    is_single = type(value) is tuple and len(value) == 1
    return reprlib.repr(value[0] if is_single else value)


def _changed_work(before: Sequence[Operation], after: Sequence[Operation]) -> Finding | None:
    at = next(
        (i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a[:2] != b[:2]),
        min(len(before), len(after)),
    )
    if at == len(before) == len(after):
        return None
    names = [run[at].name if at < len(run) else "nothing more" for run in (before, after)]
    what = "the same with other shapes" if names[0] == names[1] else names[1]
    frames = next((run[at].frames for run in (after, before) if run[at:] and run[at].frames), ())
    return Finding(
        "changing-work",
        f"where one call runs {names[0]}, the next runs {what}",
        "every replay would do the work that was captured",
        "pass what chooses the work as a plain argument, so that each case has its own graph",
        frames,
    )


def _changed_arguments(before: Operation, after: Operation, by_address: bool) -> Iterator[Finding]:
    frames = after.frames or before.frames
    for (name, old), (_, new) in zip(before.values, after.values, strict=True):
        if old is not new and plain_key(old) != plain_key(new):
            yield Finding(
                "frozen-value",
                f"{name} of {after.name} changes between calls",
                f"seen: {_show(old)}, {_show(new)}; a replay would keep the value that it captured",
                "keep it in a stepgraph.Value that is set before the call, or pass it in a tensor",
                frames,
            )
    if by_address and before.addresses != after.addresses:
        yield Finding(
            "changing-address",
            f"{after.name} is given another tensor than when it was captured",
            "a replay would use the tensor that it captured",
            "copy into the first tensor, or pass the new one as an argument",
            frames,
        )


def compare(
    before: Sequence[Operation], after: Sequence[Operation], by_address: bool = False
) -> list[Finding]:
    if changed := _changed_work(before, after):
        return [changed]
    pairs = zip(before, after, strict=True)
    return [finding for old, new in pairs for finding in _changed_arguments(old, new, by_address)]
