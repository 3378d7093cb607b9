"""What is the same in every call of an operator. It is worked out once, to keep audits short."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from . import host_reads

aten = torch.ops.aten
_COMPOSITE = (aten.to, aten.type_as, aten.item, aten.is_nonzero, aten.one_hot)
_COMPOSITE_OVERLOADS = (aten.repeat_interleave.self_int,)


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: list[str]
    written: set[str]
    is_composite: bool
    """In inference mode it arrives whole, and would hide a copy or a read."""
    may_wait: bool
    is_logged: bool

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        """Each with its parameter's name. A list's items are listed one by one."""
        found = []
        for name, value in (*zip(self.parameters, args, strict=False), *kwargs.items()):
            if not isinstance(value, (list, tuple)):
                found.append((name, value))
                continue
            for item in value:
                found += [(name, x) for x in item] if isinstance(item, list) else [(name, item)]
        return found


@cache
def schema_of(operator: Any) -> Schema:
    arguments = operator._schema.arguments
    written = {a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write}
    names = [argument.name for argument in arguments]
    # Collectives and batch norms do not declare theirs.
    written |= set(names) if operator.namespace == "c10d" else {"running_mean", "running_var"}
    return Schema(
        name=operator.overloadpacket.__name__,
        parameters=names,
        written=written,
        is_composite=operator.overloadpacket in _COMPOSITE or operator in _COMPOSITE_OVERLOADS,
        may_wait=host_reads.may_wait(operator),
        # Autograd calls this one, or not, by reference counts.
        is_logged=operator is not aten.detach.default,
    )
