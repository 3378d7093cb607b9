from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def step(name: str = "step") -> Iterator[None]:
    """Marks one training step for stepgraph-check. Another name needs its `--step`."""
    import torch

    torch.cuda.nvtx.range_push(name)
    try:
        yield
    finally:
        torch.cuda.nvtx.range_pop()
