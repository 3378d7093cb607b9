"""What a Step needs from the device that runs its graphs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .findings import Finding


class Layout(NamedTuple):
    """How a graph's nodes are ordered now. Report describes each."""

    longest_chain: int
    order: list[str]
    barriers: list[str]


class Graph(Protocol):
    """One capture of a body, in segments."""

    nodes: int

    def layout(self) -> Layout: ...

    def take_warnings(self) -> list[str]:
        """Why it has given up reordering, if a launch has just found a reason."""

    def split(self) -> None:
        """While it is open: ends a segment, and begins the next."""

    def constant(self, host: Tensor) -> Tensor:
        """While it is open: a copy on the device, made now and not by the graph."""

    def findings(self) -> list[Finding]: ...

    def reaches(self, tensor: Tensor) -> bool:
        """Whether a launch that is no operator, such as Triton's, may use the tensor."""

    def may_write(self, tensor: Tensor) -> bool:
        """Whether such a launch may change it. Ask before the first launch."""

    def compare(self, later: "Graph") -> tuple[list[Finding], bool]:
        """The certain differences, and whether there is none of any kind."""

    def instantiate(self) -> None: ...

    def launch(self, segment: int) -> None: ...


class Watch(Protocol):
    """Sees the launches of a variant's warm-up that are no operators."""

    def muted(self) -> AbstractContextManager[None]: ...

    def findings(self) -> list[Finding]: ...


class Device(Protocol):
    """Each Step has its own, with one pool for all of its graphs."""

    device: torch.device
    unchecked: set[str]

    def enter(self) -> None:
        """Begins a call."""

    def new_watch(self) -> Watch: ...

    def warming(self, watch: Watch | None) -> AbstractContextManager[None]: ...

    def capturing(
        self, generators: Sequence[torch.Generator], is_audit: bool
    ) -> AbstractContextManager[Graph]:
        """Nothing that is queued inside runs."""

    def on_capture_stream(self) -> AbstractContextManager[None]:
        """For making things that keep the stream on which they were made."""

    def on_callers_stream(self) -> AbstractContextManager[None]:
        """For making tensors that last, which among a warm-up's would pin its cached memory."""

    def can_capture(self, group: Any) -> bool:
        """The collectives of a process group."""

    def destroy_graphs(self, group: Any) -> None:
        """Now, whoever refers to them. It does not wait, since a rank of `group` may have ended."""

    def may_keep_results(self) -> bool:
        """Whether a tensor of the open capture keeps its value until that graph runs again."""

    def upload(self, to: Tensor, host: Tensor) -> None:
        """Does not wait, and `host` is free to change on return."""

    def default_generator(self) -> torch.Generator: ...

    def release_cached_memory(self) -> None: ...

    def reserved_bytes(self) -> int: ...
