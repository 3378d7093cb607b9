"""What a body does on the host with its host arguments, which each replay does again first."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from torch import Tensor

from ..nesting import map_leaves, tensors_of
from ..tensors import storage_key, without_repeats


def _redo(operator: Any, args: Any, kwargs: Any, results: list[Tensor]) -> None:
    for old, new in zip(results, tensors_of(operator(*args, **kwargs)), strict=True):
        if old is not new:
            without_repeats(old).copy_(without_repeats(new))


class HostWork:
    """It works on the very tensors of the capture, so views of them stay right by themselves."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        self._varying = {storage_key(tensor): tensor for tensor in inputs}
        self.actions: list[Callable[[], Any]] = []

    def varies(self, tensor: Tensor) -> bool:
        """Whether its values come from an argument."""
        return storage_key(tensor) in self._varying

    def _include(self, tensor: Tensor) -> None:
        self._varying[storage_key(tensor)] = tensor

    def run(
        self,
        operator: Any,
        args: Any,
        kwargs: Any,
        written: list[Tensor],
        is_lasting: Callable[[Tensor], bool],
    ) -> Any:
        """Runs and notes an operator that has a varying argument."""
        for tensor in written:
            if not self.varies(tensor):
                storage = tensor.untyped_storage()
                self.actions.append(partial(storage.copy_, storage.clone()))
                self._include(tensor)

        def kept(value: Any) -> Any:
            is_constant = isinstance(value, Tensor) and not self.varies(value)
            return value.clone() if is_constant and not is_lasting(value) else value

        recorded = map_leaves((args, kwargs), kept)
        result = operator(*args, **kwargs)
        results = tensors_of(result)
        if written or not all(map(self.varies, results)):
            self.actions.append(partial(_redo, operator, recorded[0], recorded[1], results))
            for tensor in results:
                self._include(tensor)
        return result
