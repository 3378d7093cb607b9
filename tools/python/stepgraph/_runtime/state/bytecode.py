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
    is_formatted: bool = False
    """It may build a string from parts."""


_KINDS = {
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_NAME"], "local"),
    **dict.fromkeys(["LOAD_CLOSURE", "STORE_DEREF", "DELETE_DEREF"], "cell"),
    **dict.fromkeys(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"], "global"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"], "attribute"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    **dict.fromkeys(["BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"], "subscript"),
    **dict.fromkeys(["BUILD_STRING", "BINARY_OP", "BINARY_ADD", "BINARY_MODULO"], "join"),
    **dict.fromkeys(["PRECALL", "CALL", "CALL_METHOD"], "call"),
}
_LOOKUPS = ("getattr", "hasattr", "setattr")
_NEUTRAL = {"EXTENDED_ARG", "COPY", "DUP_TOP", "DUP_TOP_TWO", "NOP"}


def _tokens(code: CodeType) -> Iterator[tuple[int, Token]]:
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    instructions, module = list(dis.get_instructions(code)), ""
    for at, instruction in enumerate(instructions):
        name, value = instruction.opname, instruction.argval
        level = instructions[at - 2].argval if name == "IMPORT_NAME" else 0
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
        elif name == "IMPORT_NAME":
            module = "." * (level if isinstance(level, int) else 0) + value
        elif name == "IMPORT_FROM":
            yield from [(line, Token("module", module)), (line, Token("attribute", value))]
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


def _join_lookups(code: CodeType, lines: dict[int, Line]) -> None:
    """Gives the first line of a `getattr` the arguments that stand on later lines."""
    spans = code.co_positions() if hasattr(code, "co_positions") else ()
    for first, last in {(a, b) for a, b, _, _ in spans if a and b and a < b and a in lines}:
        if any(path.root.value in _LOOKUPS for path in lines[first].paths):
            for later in (lines[n] for n in range(first + 1, last + 1) if n in lines):
                lines[first].paths += later.paths
                lines[first].strings |= later.strings
                lines[first].is_formatted |= later.is_formatted


@lru_cache(maxsize=4096)
def _lines_of(code: CodeType, _identity: int) -> dict[int, Line]:
    lines: dict[int, Line] = defaultdict(Line)
    numbered = list(_tokens(code))
    tokens = [token for _, token in numbered] + [Token("other")] * 3
    on_paths: set[int] = set()
    for at, (number, token) in enumerate(numbered):
        if token.kind in ("local", "global", "cell", "module"):
            path, attributes = _path_at(tokens, at)
            lines[number].paths.append(path)
            on_paths.update(attributes)
        elif token.kind in ("attribute", "subscript") and at not in on_paths:
            name = token.value if token.kind == "attribute" else "__getitem__"
            lines[number].loose.add(name)
            # A call on several lines returns before the line of its result's attribute begins.
            before = (i for i in range(at, -1, -1) if tokens[i].kind != "attribute")
            lines[numbered[next(before, at)][0]].loose.add(name)
        elif token.kind == "join":
            lines[number].is_formatted = True
        elif token.kind == "constant" and isinstance(token.value, str):
            lines[number].strings.add(token.value)
    _join_lookups(code, lines)
    return dict(lines)


def lines_of(code: CodeType) -> dict[int, Line]:
    return _lines_of(code, id(code))  # Code objects on other lines may compare as equal.
