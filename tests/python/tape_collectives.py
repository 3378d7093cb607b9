"""Collectives on the tape: a capture reaches no other rank, and a replay does."""

from functools import cache

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


@cache
def group_of_one():
    return dist.ProcessGroupGloo(dist.HashStore(), 0, 1)


def alone(operator, args, kwargs):
    """Calls it. A collective gives a result of the right form, with arbitrary values."""
    if operator.namespace == "c10d":
        work = group_of_one().allreduce(
            args[0] if "allreduce_" in str(operator) else [torch.ones(1)]
        )
        work.wait()
        return (args[0], work.boxed()) if len(operator._schema.returns) == 2 else work.boxed()
    if any(argument.name == "group_name" for argument in operator._schema.arguments):
        forms = operator(*tree_map_only(torch.Tensor, lambda t: t.to("meta"), args), **kwargs)
        return tree_map_only(torch.Tensor, lambda t: torch.ones_like(t, device="cpu"), forms)
    return operator(*args, **kwargs)


def blocking(operator, args, kwargs):
    result = operator(*args, **kwargs)
    is_collective = "c10d" in getattr(operator, "namespace", "")
    for leaf in result if is_collective and type(result) is tuple else ():
        if isinstance(leaf, torch.ScriptObject):
            dist.Work.unbox(leaf).wait()
    if is_collective and any(it.name == "group_name" for it in operator._schema.arguments):
        tree_map_only(torch.Tensor, torch.ops._c10d_functional.wait_tensor, result)
    return result


class Blocking(TorchDispatchMode):
    """So what follows a collective runs on the caller's thread, as it does with NCCL."""

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        return blocking(operator, args, kwargs or {})
