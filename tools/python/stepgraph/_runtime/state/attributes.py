"""Looks attributes up as Python would, notes the places that decide them, and runs no code."""

import threading
import types
from collections import namedtuple
from typing import Any

import torch
from torch import Tensor

from ..tensors import address_of
from .places import MISSING, member
from .reads import BUFFERS, UNKNOWN, Reads, is_a, is_defined_in_python

_METHODS = (types.FunctionType, staticmethod, property)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_FIELD = type(vars(namedtuple("Named", "field"))["field"])


def instance_dict(value: object) -> dict[str, Any] | None:
    if is_a(value, threading.local):
        return vars(value)
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if is_a(found, dict) else None


def _read_of_class(reads: Reads, owner: Any, shared: Any, key: str, name: str) -> None:
    """`shared` is what the class has under `key`. Other descriptors give a new object each time."""
    kind = owner if is_a(owner, type) else type(owner)
    if type(shared) in _METHODS or not hasattr(type(shared), "__get__"):
        is_named = shared is not MISSING or kind is owner
        if is_named and is_defined_in_python(kind) and not is_a(owner, Tensor):
            reads.note(getattr, kind, key, name)


def read_attribute(reads: Reads, owner: Any, key: str, name: str, must_exist: bool = False) -> Any:
    kind, is_lasting = type(owner), reads.is_lasting(owner)
    classes = owner.__mro__ if is_a(owner, type) else kind.__mro__
    shared = next((vars(base)[key] for base in classes if key in vars(base)), MISSING)
    own = instance_dict(owner)
    reads.touches_gradients |= key == "grad"
    if key == "__dict__" and own is not None:
        if is_lasting:
            reads.census.set(own, True)
        return own
    if type(shared) is types.MemberDescriptorType and not is_a(owner, type):
        if is_lasting and is_defined_in_python(classes[0]):
            return reads.note(member, owner, shared, name)
        return member(owner, shared, MISSING)
    if key == "__class__":
        return kind
    if type(shared) is _FIELD and is_a(owner, tuple):
        return shared.__get__(owner)
    if hasattr(type(shared), "__set__"):
        _read_of_class(reads, owner, shared, key, name)
        if is_a(owner, BUFFERS) and key == "value":
            reads.contents(owner, name)
        return UNKNOWN
    if shared is MISSING and is_a(owner, dict) and key not in (own or ()):
        if not must_exist or dict.__contains__(owner, key):  # It may give its items so.
            found = reads.item(owner, key, name) if hasattr(kind, "__getattr__") else MISSING
            if found is not MISSING:
                return found
    if own is not None and is_a(owner, torch.nn.Module) and key not in own:
        for table in _MODULE_TABLES:
            if key in own.get(table, ()):
                read_attribute(reads, owner, table, f"{name}'s table")
                return reads.item(own[table], key, name)
    if must_exist and shared is MISSING and key not in (own or ()):
        return UNKNOWN
    if own is not None:
        is_method = is_a(owner, Tensor) and shared is not MISSING
        value = own.get(key, MISSING)
        if is_lasting and not is_method:
            reads.entry(own, key, name)
        if value is not MISSING:
            return value
    _read_of_class(reads, owner, shared, key, name)
    return UNKNOWN if shared is MISSING else shared


def _scripted_state(root: Any) -> list[Any]:
    """TorchScript keeps it in C++."""
    values = [
        module._c.getattr(name)
        for module in root.modules()
        for name in ("training", *module._concrete_type.get_attributes())
    ]
    return [address_of(value) if is_a(value, Tensor) else repr(value) for value in values]


def read_module(reads: Reads, module: torch.nn.Module) -> None:
    """Notes what calling it depends on, apart from its `forward`."""
    name = type(module).__name__
    reads.see(module, name)
    for key in ("forward", "_compiled_call_impl"):
        read_attribute(reads, module, key, f"{name}.{key}")
    if is_a(module, torch.jit.RecursiveScriptModule):
        reads.probe(_scripted_state, module, f"an attribute of {module.original_name}")
        for key, tensor in (*module.named_parameters(), *module.named_buffers()):
            reads.inherit(tensor, f"{module.original_name}.{key}")
    for key in _MODULE_HOOKS:
        reads.contents(read_attribute(reads, module, key, f"{name}.{key}"), f"{name}.{key}")
