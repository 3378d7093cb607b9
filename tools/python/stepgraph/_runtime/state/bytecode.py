"""Which names each line of a function reads or writes, such as `self.config["scale"]`."""

import dis
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple


class Token(NamedTuple):
    kind: str
    value: Any = None


@dataclass
class Path:
    """A variable, and the `attribute`, `constant` or `local` tokens that index it in turn."""

    root: Token
    steps: list[Token] = field(default_factory=list)


@dataclass
class Line:
    paths: list[Path] = field(default_factory=list)
    loose: set[str] = field(default_factory=set)
    """Attributes of values that no path leads to, such as the result of a call."""
    strings: set[str] = field(default_factory=set)


_KINDS = {
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_NAME"], "local"),
    **dict.fromkeys(["LOAD_CLOSURE", "STORE_DEREF", "DELETE_DEREF"], "cell"),
    **dict.fromkeys(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"], "global"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"], "attribute"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    **dict.fromkeys(["BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"], "subscript"),
    **dict.fromkeys(["PRECALL", "CALL", "CALL_METHOD"], "call"),
}
_NEUTRAL = {"EXTENDED_ARG", "COPY", "DUP_TOP", "DUP_TOP_TWO", "NOP"}


def _tokens(code: CodeType) -> Iterator[tuple[int, Token]]:
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        line = starts.get(instruction.offset) or line
        if instruction.is_jump_target:
            yield line, Token("other")
        if name == "STORE_FAST_LOAD_FAST":
            yield from [(line, Token("other")), (line, Token("local", value[1]))]
        elif name.startswith("LOAD_FAST"):
            for variable in value if isinstance(value, tuple) else [value]:
                yield line, Token("local", variable)
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            yield line, Token("subscript")
        elif name not in _NEUTRAL:
            yield line, Token(_KINDS.get(name, "other"), value)


def _path_at(tokens: list[Token], start: int) -> tuple[Path, list[int]]:
    """The path whose root is at `start`, and where its attributes and subscripts are."""
    path, attributes, at = Path(tokens[start]), [], start + 1
    while tokens[start].kind != "cell":
        token, following = tokens[at : at + 2]
        is_key = token.kind in ("constant", "local")
        if token.kind == "attribute":
            attributes.append(at)
        elif is_key and following.kind == "subscript":
            at += 1
            attributes.append(at)
        else:
            # `get(key)` and `get(key, default)` read one item, as a subscript does.
            call = tokens[at + 2] if following.kind in ("constant", "local") else following
            if is_key and call.kind == "call" and path.steps[-1:] == [Token("attribute", "get")]:
                path.steps.append(token)
            break
        path.steps.append(token)
        at += 1
    return path, attributes


@lru_cache(maxsize=4096)
def _lines_of(code: CodeType, _identity: int) -> dict[int, Line]:
    lines: dict[int, Line] = defaultdict(Line)
    numbered = list(_tokens(code))
    tokens = [token for _, token in numbered] + [Token("other")] * 3
    on_paths: set[int] = set()
    for at, (number, token) in enumerate(numbered):
        if token.kind in ("local", "global", "cell"):
            path, attributes = _path_at(tokens, at)
            lines[number].paths.append(path)
            on_paths.update(attributes)
        elif token.kind in ("attribute", "subscript") and at not in on_paths:
            lines[number].loose.add(token.value if token.kind == "attribute" else "__getitem__")
        elif token.kind == "constant" and isinstance(token.value, str):
            lines[number].strings.add(token.value)
    return dict(lines)


def lines_of(code: CodeType) -> dict[int, Line]:
    return _lines_of(code, id(code))  # Code objects on other lines may compare as equal.
