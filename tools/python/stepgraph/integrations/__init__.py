"""One switch that gives a Step to a trainer's forward and backward passes."""

from ._huggingface import huggingface
from ._lightning import lightning

__all__ = ["huggingface", "lightning"]
