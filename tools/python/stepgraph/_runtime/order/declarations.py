"""Notes what each operator and each of Inductor's kernels uses, while a capture is open."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..._native import core
from ..findings import here, site_of
from ..nesting import tensors_of
from ..patches import replaced
from ..tensors import storage_key
from ..work.schemas import schema_of
from . import allocations
from .operation import Operation
from .reuse import Delay, budget_for
from .uses import Access, Use, compiled_uses, is_dense, operator_uses, storage_use, traits_of

_FAKE = torch._C._TorchDispatchModeKey.FAKE
Named = list[tuple[str, Tensor]]


class Declarations(TorchDispatchMode):
    """Whatever it passes on without a note becomes a barrier. Needs `allocations.recorded`."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self._thread = threading.get_ident()
        self._delay = Delay(budget_for(torch.cuda.memory_allocated(device)))
        self._is_inside = False
        self._first_allocation = allocations.count(device.index)
        self.nodes = core().Operations()
        self.operations: list[Operation] = []
        """Those that have nodes, numbered as in `nodes`."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def allocated(self) -> allocations.Allocations | None:
        """Once the capture has ended, and while the allocator still keeps its history."""
        return allocations.since(self._first_allocation, self._device.index)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as scope:
            scope.callback(self._delay.release)
            if inductor := sys.modules.get("torch._inductor.runtime.triton_heuristics"):
                original = inductor.CachingAutotuner.run

                def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
                    return self._compiled(kernel, args, partial(original, kernel, *args, **kwargs))

                scope.enter_context(replaced(inductor.CachingAutotuner, "run", run))
            scope.enter_context(self)
            yield

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        traits = traits_of(operator)
        if traits is None or torch._C._get_dispatch_mode(_FAKE) is not None:
            return operator(*args, **kwargs)
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # The subclass goes first, and its own operators come here.
        if operator.is_view:
            return operator(*args, **kwargs)
        schema = schema_of(operator)
        named = [item for item in schema.arguments(args, kwargs) if isinstance(item[1], Tensor)]
        work = partial(operator, *args, **kwargs)
        return self._run(schema.name, named, partial(operator_uses, traits), work, traits.draws)

    def _compiled(self, kernel: Any, args: Any, work: Callable[[], Any]) -> Any:
        """A kernel that the program wrote may follow pointers."""
        is_plain = all(isinstance(value, (Tensor, int, float)) for value in args)
        if kernel.custom_kernel or not is_plain or threading.get_ident() != self._thread:
            return work()
        names = kernel.fn.arg_names
        named = [item for item in zip(names, args, strict=False) if isinstance(item[1], Tensor)]
        # Inductor allocates through no operator.
        self._delay.note((), [t.untyped_storage() for name, t in named if "out_ptr" in name])
        name = kernel.inductor_meta.get("kernel_name", "a compiled kernel")
        return self._run(name, named, partial(compiled_uses, kernel), work, False)

    def _run(
        self,
        name: str,
        named: Named,
        uses_of: Callable[[Named], list[Use]],
        work: Callable[[], Any],
        draws: bool,
    ) -> Any:
        if self._is_inside or not all(is_dense(tensor) for _, tensor in named):
            return work()
        named = [item for item in named if item[1].device == self._device]
        index = self._device.index
        stream, before = torch._C._cuda_getCurrentRawStream(index), uses_of(named)
        first = allocations.count(index)
        self._is_inside = True
        self.nodes.begin(stream)
        try:
            result = work()
        except BaseException:
            self.nodes.end(False)
            raise
        finally:
            self._is_inside = False
        results = list(tensors_of(result))
        has_nodes = self.nodes.end(all(map(is_dense, results)))
        given = {storage_key(tensor) for _, tensor in named}
        new = [t for t in results if is_dense(t) and t.device == self._device]
        new = [tensor for tensor in new if storage_key(tensor) not in given]
        if has_nodes:
            uses = list(dict.fromkeys((*before, *uses_of(named))))  # It may have resized some.
            storages = [storage_use(tensor, Access.READ) for _, tensor in named]
            outputs = [storage_use(tensor, Access.WRITE) for tensor in new]
            numbers = range(first, allocations.count(index))
            self.operations.append(
                Operation(name, site_of(here()), stream, uses, storages, outputs, numbers, draws)
            )
        self._delay.note(
            (t.untyped_storage() for _, t in named), (t.untyped_storage() for t in new)
        )
        return result
