"""The expressions of Relay and Relax. Text and JSON both become these, so that they give the same graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from opscope.graph.types import UNKNOWN, ValueType
from opscope.graph.weights import Weight

Kind = Literal[
    "var",
    "global",  # the name of one of the module's functions
    "operator",
    "constructor",  # of an algebraic data type
    "constant",  # has a `weight`, unless the text was printed without its metadata
    "immediate",  # a shape, number or string where Relax expects an operand; it is in `attributes["value"]`
    "call",  # `children` are the callee and the arguments
    "builtin",  # Tuple, TupleGetItem, MatchCast and the operations on refs, by `name`
    "block",  # binds `variables` to `children` in turn; one more child is its result
    "if",  # `children` are the condition and the two branches
    "match",  # `children` are the subject and the clauses
    "clause",  # `name` is its pattern, which binds `variables`; the only child is its result
    "function",  # `variables` are its parameters; the only child is its body
    "prim_func",  # a function of TensorIR; `attributes["text"]` are its lines
]


@dataclass(slots=True, eq=False, repr=False)
class Expression:
    """A node of the syntax tree. It compares by identity: all uses of a variable are the same object."""

    kind: Kind
    name: str = ""
    children: list[Expression] = field(default_factory=list)
    variables: list[Expression] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    type: ValueType = UNKNOWN
    weight: Weight | None = None


@dataclass(slots=True)
class Module:
    """A parsed IRModule."""

    language: str
    """`Relay` or `Relax`."""
    functions: dict[str, Expression]
    version: str | None = None
    """The version of TVM that wrote it, if the file says."""


FUNCTION_TYPE = ValueType("function", kind="opaque")

_DTYPE_ALIASES = {"uint1": "bool", "": None, "void": None}


def dtype_name(name: str) -> str | None:
    """The neutral name of one of TVM's element types. None if the type is left open."""
    return _DTYPE_ALIASES.get(name, name)


def tuple_get_item(tuple_value: Expression, index: int) -> Expression:
    """The expression that takes one item of a tuple."""
    return Expression("builtin", "TupleGetItem", [tuple_value], attributes={"index": index})
