"""Finds the CUDA events that a body records for code outside it, as a timer does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .findings import Finding, Frames, here
from .host_parts import running
from .patches import replaced
from .state.reads import Reads


@contextmanager
def events_checked(reads: Reads, body: Any) -> Iterator[None]:
    """One that the body goes on to wait for only ties its streams together."""
    kind = torch.cuda.Event
    record, wait = kind.record, kind.wait
    unawaited: dict[Any, Frames] = {}

    def noting_record(event: Any, *args: Any, **kwargs: Any) -> None:
        if running.body is body and reads.is_lasting(event):
            unawaited[event] = here()
        record(event, *args, **kwargs)

    def noting_wait(event: Any, *args: Any, **kwargs: Any) -> None:
        unawaited.pop(event, None)
        wait(event, *args, **kwargs)

    with replaced(kind, "record", noting_record), replaced(kind, "wait", noting_wait):
        yield
    message = "the step records an event that it does not wait for"
    consequence = "a replay would not record it, so nothing could wait for it or time it"
    fix = "record it outside the step, or in a function that is marked with stepgraph.eager"
    for frames in unawaited.values():
        reads.findings.append(Finding("outside-dependency", message, consequence, fix, frames))
