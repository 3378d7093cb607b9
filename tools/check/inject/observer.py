"""Reads what only Python knows. It runs inside the checked program, which cannot import it."""

import ast
import functools
import linecache
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from types import CodeType, FrameType
from typing import Any

add_event: Callable[..., None] = globals()["add_event"]
"""Takes a kind and a text, and then a handle, a value and flags. python.cpp provides it."""

# As in trace/event.hpp.
OPTIMIZER_BEGIN, OPTIMIZER_SETTINGS, FUNCTION_ENTER, FUNCTION_EXIT, GUARD = 45, 47, 48, 49, 51
UNPREPARED = 256

recorded: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


@functools.cache
def nodes_in(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):
        return []


def lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


@functools.cache
def is_in_loop(file: str, function_line: int, line: int) -> bool:
    loops = (node for node in nodes_in(file) if isinstance(node, ast.For | ast.While))
    return any(loop.lineno >= function_line and line in lines_of(loop) for loop in loops)


class UnderCapture:
    """Follows a function from the call of `callee` on `line`, which gives `answer` in a capture."""

    def __init__(self, line: int, callee: str, answer: bool) -> None:
        self.line, self.callee, self.answer = line, callee, answer
        self.names: dict[str, bool | None] = {}
        self.skipped: list[range] = []
        self.results: set[bool | None] = set()

    def skip(self, nodes: Sequence[ast.stmt | ast.expr]) -> None:
        if nodes:
            self.skipped.append(range(nodes[0].lineno, lines_of(nodes[-1]).stop))

    def truth(self, node: ast.AST | None) -> bool | None:
        """None if the answer does not settle it."""
        match node:
            case ast.Constant(bool(value)):
                return value
            case ast.Name(name):
                return self.names.get(name)
            case ast.Call(ast.Name("bool"), [value]):
                return self.truth(value)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if (
                self.line in lines_of(node) and self.callee in name.lower()
            ):
                return self.answer
            case ast.UnaryOp(ast.Not(), operand):
                return None if (known := self.truth(operand)) is None else not known
            case ast.BoolOp(operator, operands):
                decisive, seen = isinstance(operator, ast.Or), set()
                for index, operand in enumerate(operands):
                    seen.add(self.truth(operand))
                    if decisive in seen:
                        self.skip(operands[index + 1 :])
                        return decisive
                return None if None in seen else not decisive
            case ast.IfExp(test, body, other) if (known := self.truth(test)) is not None:
                self.skip([other if known else body])
            case ast.AST():
                for child in ast.iter_child_nodes(node):
                    self.truth(child)
        return None

    def returns_in(self, block: Sequence[ast.stmt]) -> bool:
        for index, statement in enumerate(block):
            if lines_of(statement).stop > self.line and self.returns_at(statement):
                self.skip(block[index + 1 :])
                return True
        return False

    def returns_at(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Return(value):
                self.results.add(self.truth(value))
                return True
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                self.names[name] = self.truth(value)
            case ast.AugAssign(ast.Name(name), ast.BitOr(), value):
                self.names[name] = self.truth(value) or self.names.get(name) or None
            case ast.If(test, body, other):
                if self.line > lines_of(test)[-1]:
                    return self.returns_in(body if self.line <= lines_of(body[-1])[-1] else other)
                if (known := self.truth(test)) is None:
                    return all([self.returns_in(body), self.returns_in(other)])
                self.skip(other if known else body)
                return self.returns_in(body if known else other)
            case ast.With(body=body) | ast.Try(body=body):
                return self.returns_in(body)
            case ast.For(body=body) | ast.While(body=body):
                self.returns_in(body)
            case ast.Expr() | ast.Assign() | ast.AugAssign() | ast.Assert():
                self.truth(statement)
        return False


@functools.cache
def under_capture(file: str, line: int, callee: str, answer: bool) -> UnderCapture:
    course = UnderCapture(line, callee, answer)
    scopes = [
        node
        for node in nodes_in(file)
        if isinstance(node, ast.Module)
        or (isinstance(node, ast.FunctionDef) and line in lines_of(node))
    ]
    if scopes and not course.returns_in(scopes[-1].body):
        course.results.add(None)
    return course


def record_guards() -> None:
    places = list(traceback.walk_stack(sys._getframe(1)))
    callee, answer = "capturing", True
    for index, (frame, line) in enumerate(places):
        course = under_capture(frame.f_code.co_filename, line or 0, callee, answer)
        for lines in course.skipped:
            add_event(GUARD, "", lines[0] << 32 | lines[-1], len(places) - 1 - index)
        if course.results not in ({True}, {False}):
            return
        callee, answer = frame.f_code.co_name.lower(), True in course.results


def settings_of(optimizer: Any) -> str:
    words = [type(optimizer).__name__]
    for index, group in enumerate(optimizer.param_groups):
        for name, setting in group.items():
            parts = setting if isinstance(setting, tuple) else (setting,)
            if name != "params" and parts and all(isinstance(part, float) for part in parts):
                words.append(f"{index}.{name}={','.join(repr(float(part)) for part in parts)}")
    return " ".join(words)[:100_000]


def begin_optimizer_step() -> None:
    places = list(traceback.walk_stack(sys._getframe(1)))
    for frame, _ in places:
        code = frame.f_code
        if code.co_name == "wrapper" and code.co_filename.endswith("optim/optimizer.py"):
            break
    else:
        return
    optimizer = frame.f_locals["self"]
    loops = sum(
        is_in_loop(frame.f_code.co_filename, frame.f_code.co_firstlineno, line or 0) << depth
        for depth, (frame, line) in enumerate(places[::-1][:64])
    )
    is_capturable = all(group.get("capturable", True) for group in optimizer.param_groups)
    recorded[optimizer] = settings = settings_of(optimizer)
    add_event(OPTIMIZER_BEGIN, settings, id(optimizer), loops, 0 if is_capturable else UNPREPARED)


def record_settings() -> None:
    for optimizer, before in list(recorded.items()):
        if (settings := settings_of(optimizer)) != before:
            recorded[optimizer] = settings
            add_event(OPTIMIZER_SETTINGS, settings, id(optimizer))


def follow_function() -> None:
    glob = os.environ["STEPGRAPH_CHECK_FUNCTION"]

    def matches(code: CodeType) -> bool:
        names = code.co_name, getattr(code, "co_qualname", code.co_name)
        return any(fnmatchcase(name, glob) for name in names)

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event in ("call", "return") and matches(frame.f_code):
            add_event(FUNCTION_ENTER if event == "call" else FUNCTION_EXIT, glob)

    monitoring = getattr(sys, "monitoring", None)
    if monitoring is None:
        sys.setprofile(on_event)
        threading.setprofile(on_event)
        return

    def marker(kind: int, otherwise: object) -> Callable[..., object]:
        return lambda code, *_: add_event(kind, glob) if matches(code) else otherwise

    tool = next(number for number in range(5, -1, -1) if monitoring.get_tool(number) is None)
    events = monitoring.events
    monitoring.use_tool_id(tool, "stepgraph-check")
    monitoring.register_callback(tool, events.PY_START, marker(FUNCTION_ENTER, monitoring.DISABLE))
    monitoring.register_callback(tool, events.PY_RETURN, marker(FUNCTION_EXIT, monitoring.DISABLE))
    monitoring.register_callback(tool, events.PY_UNWIND, marker(FUNCTION_EXIT, None))
    monitoring.set_events(tool, events.PY_START | events.PY_RETURN | events.PY_UNWIND)
