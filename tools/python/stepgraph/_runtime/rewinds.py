"""Checks the random states that a body goes back to, as an activation checkpoint does.

Inside a capture a state is an offset from the start of its graph, so it means other numbers in any
other segment.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .findings import Finding, here
from .host_parts import running
from .patches import replaced


class Rewinds:
    def __init__(self, device: torch.device) -> None:
        self._module: Any = torch.cuda if device.type == "cuda" else torch
        self._is_on_device = device.type in ("cuda", "cpu")
        self._taken: dict[int, Tensor] = {}
        self.findings: list[Finding] = []

    def begin_segment(self) -> None:
        self._taken.clear()

    @contextmanager
    def installed(self) -> Iterator[None]:
        get, put = self._module.get_rng_state, self._module.set_rng_state

        def get_state(*args: Any, **kwargs: Any) -> Any:
            state = get(*args, **kwargs)
            self._taken[id(state)] = state
            return state

        def set_state(new_state: Any, *args: Any, **kwargs: Any) -> None:
            is_own = self._is_on_device and getattr(running.body, "rewinds", None) is self
            if is_own and id(new_state) not in self._taken:
                message = (
                    "the step goes back to a random state from before it, or before a host part"
                )
                consequence = "a replay would draw other numbers than were drawn from that state"
                fix = "with activation checkpoints, put host parts after the backward pass"
                self.findings.append(Finding("frozen-value", message, consequence, fix, here()))
            put(new_state, *args, **kwargs)

        with replaced(self._module, "get_rng_state", get_state):
            with replaced(self._module, "set_rng_state", set_state):
                yield
