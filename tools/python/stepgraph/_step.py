from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def step(name: str = "step") -> Iterator[None]:
    """Marks one iteration of a loop for stepgraph-check, as in `with stepgraph.step():`.

    It is only an NVTX range, and captures nothing; `Step` does that. The checker looks for any
    other `name` only if it is given as `--step`.
    """
    import torch

    torch.cuda.nvtx.range_push(name)
    try:
        yield
    finally:
        torch.cuda.nvtx.range_pop()
