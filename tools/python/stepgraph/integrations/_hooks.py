"""Checks that a library's hooks are where an integration expects them."""

import inspect
from importlib.metadata import version
from typing import Any

from .._errors import UsageError


def require(owner: Any, name: str, parameters: list[str], package: str, known: str) -> None:
    """`parameters` are the first ones of the method, after `self`."""
    method = getattr(owner, name, None)
    found = list(inspect.signature(method).parameters)[1:] if callable(method) else None
    if found is None or found[: len(parameters)] != parameters:
        has = "has no such method" if found is None else f"has ({', '.join(found)})"
        raise UsageError(
            f"stepgraph needs {owner.__name__}.{name}({', '.join(parameters)}), but {package} "
            f"{version(package)} {has}; it is known to work with {known}"
        )
