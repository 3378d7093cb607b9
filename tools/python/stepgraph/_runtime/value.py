from typing import Any

import torch


class Value(torch.Tensor):
    """A number that changes between calls. In the body, use it as the 0-d tensor that it is.

    A graph keeps a Python number as it was at the capture, but reads a Value at every replay.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, value: float = 0.0, dtype: torch.dtype | None = None, device: Any = "cuda"
    ) -> "Value":
        """It holds a float unless `dtype` says otherwise, whatever the type of `value`."""
        with torch.inference_mode(False):
            data = torch.full((), value, dtype=dtype or torch.get_default_dtype(), device=device)
            made: Value = torch.Tensor._make_subclass(cls, data)
        return made

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def set(self, value: float) -> None:
        """Takes effect for the work that is queued after it, and does not wait.

        Raises ValueError for a fraction if the Value holds integers.
        """
        if not self.is_floating_point() and not self.is_complex() and value != int(value):
            raise ValueError(f"a Value of {self.dtype} cannot hold {value}")
        self.fill_(value)

    def __deepcopy__(self, memo: Any) -> "Value":
        return Value(self.item(), self.dtype, self.device)
