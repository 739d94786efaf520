"""The expressions of Relay and Relax. Text and JSON both become these, so that they give the same graph."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from opscope.graph.types import UNKNOWN, ValueType
from opscope.graph.weights import Weight

Kind = Literal[
    "var",
    "global",
    "operator",
    "constructor",
    "constant",
    "setting",  # a shape, number or string where Relax expects an operand; it is in `attributes["value"]`
    "call",  # `parts` are the callee and the arguments
    "built in",  # Tuple, TupleGetItem, MatchCast and the operations on refs, by `name`
    "block",  # binds `variables` to `parts` in turn; one more part is its result
    "if",
    "match",  # `parts` are the subject and the clauses
    "clause",  # `name` is its pattern
    "function",
    "primitive",  # a PrimFunc; `attributes["text"]` are its lines
]


@dataclass(slots=True, eq=False, repr=False)
class Expression:
    kind: Kind
    name: str = ""
    parts: list[Expression] = field(default_factory=list)
    variables: list[Expression] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    type: ValueType = UNKNOWN
    weight: Weight | None = None


@dataclass(slots=True)
class Module:
    language: str
    functions: dict[str, Expression]
    version: str | None = None


FUNCTION_TYPE = ValueType("function", kind="opaque")

T = TypeVar("T")
Steps = Generator[Any, Any, T]
"""A recursive function that yields its own further calls, and is sent their results."""


def run_steps(steps: Steps[T]) -> T:
    """Recursion on the heap, as a chain of calls is as deep as the network is long."""
    stack, result = [steps], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[return-value]


def each(calls: Any) -> Steps[list[Any]]:
    results = []
    for call in calls:
        results.append((yield call))
    return results


def dtype_name(name: str) -> str | None:
    return {"uint1": "bool", "": None, "void": None}.get(name, name)
