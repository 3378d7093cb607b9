"""The arguments of one call: the tensors that a replay copies in, and what picks the variant."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._errors import UsageError
from .nesting import Attribute, is_plain, items_of, layout_of, map_leaves, plain_key
from .state.places import show
from .state.settings import is_under_dispatch_mode
from .tensors import address_of, blank_like, form_of, without_repeats
from .value import Value

_DEEPEST = 64


def _is_copied(value: Tensor) -> bool:
    """A parameter is state of the step, like any other object, and so is passed as it is."""
    is_parameter = value.requires_grad and value.is_leaf
    return (
        not is_parameter
        and value.layout is torch.strided
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and type(value) is not Value
    )


def _attributes(tensor: Tensor) -> dict[str, Any]:
    return {key: value for key, value in vars(tensor).items() if not key.startswith("_dynamo")}


def bindings_of(tensor: Tensor) -> Any:
    """All that a body can change of an argument, apart from its values."""
    attributes = {key: id(value) for key, value in _attributes(tensor).items()}
    return form_of(tensor), address_of(tensor), attributes


def stand_in(tensor: Tensor) -> Tensor:
    """A copy with its class and attributes, for a graph to keep."""
    with torch._C.DisableTorchFunctionSubclass():
        made = blank_like(tensor)
        without_repeats(made).copy_(without_repeats(tensor.detach()))
    made.__class__ = type(tensor)
    vars(made).update(vars(tensor))
    return made


class Call:
    """With `has_self`, the first argument is passed as it is, even if it is a container."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], has_self: bool) -> None:
        self._self, self._tree = args[:has_self], (args[has_self:], kwargs)
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = [*self._self]
        """Those that the signature has by their address, which must therefore be kept."""
        self._numbers: dict[int, int] = {}
        self.must_be_eager = is_under_dispatch_mode()
        parts: list[Any] = [self.must_be_eager, len(args), *map(id, self._self), *kwargs]
        for value in (*self._tree[0], *kwargs.values()):
            self._sign(value, parts, 0)
        self.signature = tuple(parts)

    def _sign(self, value: Any, parts: list[Any], depth: int) -> None:
        if isinstance(value, Tensor) and _is_copied(value):
            number = self._numbers.setdefault(id(value), len(self.tensors))
            if number == len(self.tensors):
                self.tensors.append(value)
            parts += number, value.shape, value.stride(), value.dtype, value.device
            parts += value.requires_grad, type(value)
            for key, child in _attributes(value).items() if vars(value) else ():
                self.objects.append(child)
                parts += key, plain_key(child) if is_plain(child) else id(child)
        elif is_plain(value):
            parts.append(plain_key(value))
        elif (items := items_of(value)) is None:
            self.objects.append(value)
            parts.append(id(value))
        elif depth == _DEEPEST:
            raise UsageError("an argument of the step contains itself, or is nested too deeply")
        else:
            parts.append((*layout_of(value), *(key for key, _ in items)))
            for _, child in items:
                self._sign(child, parts, depth + 1)

    def rebuilt(
        self, tensors: list[Tensor], copies: list[tuple[Any, Any]]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with these tensors. `copies` gains each container with its copy."""

        def convert(leaf: Any) -> Any:
            return tensors[self._numbers[id(leaf)]] if id(leaf) in self._numbers else leaf

        args, kwargs = self._tree
        args = (*self._self, *map_leaves(args, convert, copies))
        return args, {name: map_leaves(value, convert, copies) for name, value in kwargs.items()}

    def describe(self) -> dict[str, str]:
        """Each leaf by its path, for messages."""
        args, kwargs = self._tree
        roots = [*((f"argument {i + 1}", v) for i, v in enumerate(args))]
        roots += [(f"the argument {name}", value) for name, value in kwargs.items()]
        roots += [("whether a dispatch mode is active", self.must_be_eager)]
        return dict(leaf for name, value in roots for leaf in _described(name, value))


def _described(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Tensor) and _is_copied(value):
        yield f"the shape of {name}", f"{list(value.shape)} of {value.dtype} on {value.device}"
        yield f"the class of {name}", type(value).__name__
        for key, child in _attributes(value).items():
            yield f"{name}.{key}", show(child) if is_plain(child) else f"one at {id(child):#x}"
    elif is_plain(value):
        yield name, show(value)
    elif (items := items_of(value)) is None:
        yield name, f"{show(value)} at {id(value):#x}"
    else:
        yield f"the length of {name}", str(len(items))
        for key, child in items:
            step = f".{key.name}" if type(key) is Attribute else f"[{key!r}]"
            yield from _described(name + step, child)


def edits_of(copies: list[tuple[Any, Any]]) -> Callable[[], list[tuple[int, list[Any]]]]:
    """Returns a function that gives the number and the items of each copy that has changed."""
    before = [items_of(copy) or [] for _, copy in copies]

    def edits() -> list[tuple[int, list[Any]]]:
        now = [items_of(copy) or [] for _, copy in copies]
        return [
            (index, new)
            for index, (old, new) in enumerate(zip(before, now, strict=True))
            if [(key, id(child)) for key, child in old] != [(key, id(child)) for key, child in new]
        ]

    return edits
