"""Cuts a declaration or its comment out of a header that clang-format has laid out."""

import functools
import itertools
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path


@functools.cache
def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def code_of(line: str) -> str:
    return line.partition("//")[0].rstrip()


def first_index(path: Path, line: int) -> int:
    """Of the declaration that includes `line`, which may begin with a template's parameters."""
    lines, index = lines_of(path), line - 1
    while (above := code_of(lines[index - 1])) and above[0] != "#" and above[-1] not in ";{}:":
        if above.endswith(",") and "<" not in above and "(" not in above:
            break  # An enumerator.
        index -= 1
    return index


def declaration_at(path: Path, line: int) -> str:
    """Without a body or a constructor's initializers."""
    text = "\n".join(map(code_of, lines_of(path)[first_index(path, line) :]))
    depth = 0
    for token in re.finditer(r"[()]|;|(?<=\s)\{|(?<=\))\s+: ", text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0 and token[0] != ")":
            declaration = textwrap.dedent(text[: token.start()]).rstrip()
            if token[0] == "{" and declaration.endswith("="):
                continue  # A default value.
            return f"{declaration};"
    raise ValueError(f"{path}:{line}: this declaration does not end")


def prose(lines: Iterable[str]) -> str:
    return "\n".join(re.sub(r"^\s*/// ?|^// ?", "", line) for line in lines)


def comment_at(path: Path, line: int) -> str:
    """The `///<` comment on that line, or else the `///` lines above its declaration."""
    lines = lines_of(path)
    if trailing := lines[line - 1].partition("///< ")[2]:
        return trailing
    above = reversed(lines[: first_index(path, line)])
    comments = itertools.takewhile(lambda text: text.lstrip().startswith("//"), above)
    return prose(text for text in reversed(list(comments)) if text.lstrip().startswith("///"))


def opening_comment(path: Path) -> str:
    return prose(itertools.takewhile(lambda text: text.startswith("//"), lines_of(path)))
