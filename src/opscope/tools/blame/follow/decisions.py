"""What Python decides with a tensor's value or size, as the user's source shows it."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from opscope.runtime.recording import PythonRead

_CONVERSIONS = {"bool", "ceil", "float", "floor", "int", "len", "log", "max", "min", "range", "round", "sqrt"}
"""Functions that make a plain Python number, even of a size that the exporter would follow."""


class Decision(NamedTuple):
    """A statement whose outcome depends on what was read."""

    kind: Literal["branch", "loop", "value"]
    line: int
    last_line: int
    """The last that it governs."""
    names: frozenset[str] = frozenset()
    """For a value, the variables that hold it or something made of it."""


def decisions_on(read: PythonRead) -> list[Decision]:
    """The decisions in the reading function that depend on a read."""
    if not read.place.frames:
        return []
    frame = read.place.frames[0]
    source = "".join(linecache.getlines(frame.file))
    found = _decisions_at(source, frame.line, read.kind == "size")
    if found is None:  # without the source, only a value is sure to be frozen
        kind: Literal["branch", "value"] = "branch" if read.kind == "truth" else "value"
        return [] if read.kind == "size" else [Decision(kind, frame.line, frame.line)]
    return found


@lru_cache(maxsize=1024)
def _decisions_at(source: str, line: int, is_size: bool) -> list[Decision] | None:
    function = _function_at(source, line)
    if function is None:
        return None
    names: set[str] = set()
    decisions: list[Decision] = []
    value_line = None

    def depends(expression: ast.AST) -> bool:
        return _spans(expression, line) or any(name in names for name in _names_in(expression))

    for statement in _statements(function):
        if (statement.end_lineno or 0) < line or isinstance(statement, ast.Assert | ast.Raise):
            continue
        heads = _heads(statement)
        if not any(map(depends, heads)):
            continue
        if isinstance(statement, ast.If):
            if not all(isinstance(inner, ast.Raise) for inner in statement.body) or statement.orelse:
                returns = any(isinstance(inner, ast.Return) for inner in ast.walk(statement))
                decisions.append(
                    Decision("branch", statement.lineno, (function if returns else statement).end_lineno or 0)
                )
            continue
        if isinstance(statement, ast.For | ast.While):
            decisions.append(Decision("loop", statement.lineno, statement.end_lineno or 0))
            continue
        parts = [part for head in heads for part in ast.walk(head)]
        iterated = [part.iter for part in parts if isinstance(part, ast.comprehension)]
        if any(isinstance(part, ast.IfExp) and depends(part.test) for part in parts):
            decisions.append(Decision("branch", statement.lineno, statement.end_lineno or 0))
        elif any(depends(items) and not _is_shape(items) for items in iterated):
            decisions.append(Decision("loop", statement.lineno, statement.end_lineno or 0))
        elif not is_size and _spans(statement, line):
            value_line = line
        elif is_size and value_line is None and any(_converts(part) and depends(part) for part in parts):
            value_line = max(line, statement.lineno)
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and _keeps_a_number(statement):
            names.update(
                part.id
                for part in ast.walk(statement)
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            )
    if value_line is not None:
        decisions.append(Decision("value", value_line, value_line, frozenset(names)))
    return decisions


@lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def _function_at(source: str, line: int) -> ast.FunctionDef | None:
    tree = _parse(source)
    functions = (
        [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and _spans(node, line)]
        if tree
        else []
    )
    return max(functions, key=lambda function: function.lineno, default=None)


def _statements(function: ast.FunctionDef) -> list[ast.stmt]:
    statements = (node for node in ast.walk(function) if isinstance(node, ast.stmt) and node is not function)
    return sorted(statements, key=lambda statement: statement.lineno)


def _heads(statement: ast.stmt) -> list[ast.AST]:
    """A statement's own expressions, without the statements inside it."""
    return [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]


def _keeps_a_number(statement: ast.Assign | ast.AnnAssign | ast.AugAssign) -> bool:
    """Whether it may assign a Python value. What a module or a view returns is a tensor again."""
    call = statement.value
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
        return True
    is_own = isinstance(call.func.value, ast.Name) and call.func.value.id == "self"
    return not is_own and call.func.attr not in ("expand", "permute", "reshape", "transpose", "view")


def _is_shape(expression: ast.expr) -> bool:
    """Whether it is a tensor's shape or a slice of it. A loop over that takes as many turns for any sizes."""
    if isinstance(expression, ast.Subscript):
        expression = expression.value
    if isinstance(expression, ast.Call):
        expression = expression.func
    return isinstance(expression, ast.Attribute) and expression.attr in ("shape", "size")


def _converts(part: ast.AST) -> bool:
    """Whether it makes a plain number of a size. `.data` does, as the tracer does not follow it."""
    if isinstance(part, ast.Attribute) and part.attr in ("shape", "size"):
        return isinstance(part.value, ast.Attribute) and part.value.attr == "data"
    if not isinstance(part, ast.Call):
        return False
    if isinstance(part.func, ast.Attribute):
        return isinstance(part.func.value, ast.Name) and part.func.value.id in ("math", "np", "numpy")
    return isinstance(part.func, ast.Name) and part.func.id in _CONVERSIONS


def _names_in(expression: ast.AST) -> Iterator[str]:
    return (
        part.id
        for part in ast.walk(expression)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
    )


def _spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= (getattr(node, "end_lineno", None) or 0)
