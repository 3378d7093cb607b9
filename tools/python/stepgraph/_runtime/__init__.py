"""stepgraph.Step. docs/architecture.md describes how its parts work together."""

from .._floors import STEP_TORCH, require_torch

# Before any module here fails on a name that an older PyTorch lacks.
require_torch(STEP_TORCH, "stepgraph.Step")
