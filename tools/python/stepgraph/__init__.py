"""GPU memory that PyTorch can pause and resume, and a mark for stepgraph-check's steps."""

from ._memory import cuda_graph, pause, region, resume
from ._native import native_library
from ._step import step

__all__ = ["cuda_graph", "native_library", "pause", "region", "resume", "step"]
