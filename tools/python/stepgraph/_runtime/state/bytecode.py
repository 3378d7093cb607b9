"""Which names each line of a function reads or writes, such as `self.config["scale"]`."""

import dis
import re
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
    """A variable, and the `attribute`, `constant` or `path` tokens that index it in turn."""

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
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF"], "local"),
    **dict.fromkeys(["LOAD_NAME", "STORE_NAME"], "name"),
    **dict.fromkeys(["LOAD_CLOSURE", "STORE_DEREF", "DELETE_DEREF"], "cell"),
    **dict.fromkeys(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"], "global"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"], "attribute"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    **dict.fromkeys(["BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"], "subscript"),
    **dict.fromkeys(["BUILD_STRING", "BINARY_OP", "BINARY_ADD", "BINARY_MODULO"], "join"),
    **dict.fromkeys(["PRECALL", "CALL", "CALL_METHOD"], "call"),
}
_VARIABLES = ("local", "global", "name")
_LOOKUPS = ("getattr", "hasattr", "setattr")
_TEXT_METHODS = {"format", "join", "lower", "upper", "replace", "strip"}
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
        if "_FAST" in name:  # From Python 3.13 on, one instruction may have two variables.
            actions = re.findall("(LOAD|STORE|DELETE)_FAST", name)
            variables = value if isinstance(value, tuple) else [value]
            for action, variable in zip(actions, variables, strict=True):
                yield line, Token("local" if action == "LOAD" else "store", variable)
        elif name == "LOAD_SUPER_ATTR":
            yield from [(line, Token("other")), (line, Token("attribute", value))]
        elif name == "MATCH_CLASS":
            keywords = next(it for it in instructions[at::-1] if it.opname == "LOAD_CONST").argval
            yield line, Token("pattern", {*keywords, *["__match_args__"][:value]})
        elif name in ("MATCH_MAPPING", "MATCH_SEQUENCE"):
            yield line, Token("pattern", {"__getitem__"})
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            yield line, Token("subscript")
        elif name == "IMPORT_NAME":
            module = "." * (level if isinstance(level, int) else 0) + value
        elif name == "IMPORT_FROM":
            yield from [(line, Token("module", module)), (line, Token("attribute", value))]
        elif name not in _NEUTRAL:
            yield line, Token(_KINDS.get(name, "other"), value)


def _key_at(tokens: list[Token], start: int, depth: int) -> tuple[Token | None, int]:
    """The constant or the path that begins at `start`, and where it ends."""
    token = tokens[start]
    if token.kind in _VARIABLES and depth > 0:
        path, places = _path_at(tokens, start, depth - 1)
        return Token("path", path), max(places, default=start) + 1
    return token if token.kind == "constant" else None, start + 1


def _path_at(tokens: list[Token], start: int, depth: int = 2) -> tuple[Path, list[int]]:
    """The path whose root is at `start`, and where its attributes and subscripts are."""
    path, places, at = Path(tokens[start]), [], start + 1
    while tokens[start].kind != "cell":
        if tokens[at].kind == "attribute":
            path.steps.append(tokens[at])
        else:
            key, at = _key_at(tokens, at, depth)
            if key is None:
                break
            if tokens[at].kind != "subscript":
                # `get(key)` and `get(key, default)` read one item, as a subscript does.
                has_default = tokens[at].kind in ("constant", *_VARIABLES)
                is_call = tokens[at + has_default] == Token("call", 1 + has_default)
                if is_call and path.steps[-1:] == [Token("attribute", "get")]:
                    path.steps.append(key)
                break
            path.steps.append(key)
        places.append(at)
        at += 1
    return path, places


def _call_spans(code: CodeType) -> Iterator[tuple[Any, ...]]:
    """The first and the last line of each call."""
    starts, seen = dict(dis.findlinestarts(code)), [code.co_firstlineno]
    for instruction in dis.get_instructions(code):
        seen.append(starts.get(instruction.offset) or seen[-1])
        if instruction.opname == "CALL" and instruction.positions:
            yield instruction.positions[:2]
        elif instruction.opname == "CALL_FUNCTION":
            # Python 3.10 has no positions, but goes back to the first line after the arguments.
            yield seen[-1], max(seen[seen.index(seen[-1]) :])


def _join_lookups(code: CodeType, lines: dict[int, Line]) -> None:
    """Gives the first line of a `getattr` the arguments that stand on later lines."""
    if set(code.co_names).isdisjoint(_LOOKUPS):
        return
    for first, last in set(_call_spans(code)):
        if first in lines and last and any(p.root.value in _LOOKUPS for p in lines[first].paths):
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
    stored: set[tuple[int, str]] = set()
    for at, (number, token) in enumerate(numbered):
        if token.kind == "attribute" and token.value in _TEXT_METHODS:
            lines[number].is_formatted = True
        if token.kind in (*_VARIABLES, "cell", "module"):
            path, places = _path_at(tokens, at)
            lines[number].paths.append(path)
            # When its line begins, a variable that the line has set still has an older value.
            on_paths.update(() if (number, token.value) in stored else places)
        elif token.kind == "store":
            stored.add((number, token.value))
        elif token.kind == "pattern":  # Its subject is on one of the lines before.
            for line in lines.values():
                line.loose |= token.value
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
