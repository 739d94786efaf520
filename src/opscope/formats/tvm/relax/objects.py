"""The table of objects in Relax's `save_json`. Type names drift, so only their last word counts."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from opscope.formats.tvm.expressions import FUNCTION_TYPE, dtype_name
from opscope.graph.types import UNKNOWN, Dim, ValueType, tuple_type

MAX_RANK = 64

_INFIX_SYMBOLS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "FloorDiv": "//",
    "FloorMod": "%",
    "Mod": "%",
    "EQ": "==",
    "NE": "!=",
    "LT": "<",
    "LE": "<=",
    "GT": ">",
    "GE": ">=",
    "And": "and",
    "Or": "or",
}
_OPERAND_FIELDS = ("condition", "true_value", "false_value", "a", "b", "value")
"""Where TensorIR's other expressions, such as Select, Min and Cast, have their operands."""
_MAX_TEXT_LENGTH = 2000
_MAX_LIST_DEPTH = 4
_MAX_LIST_LENGTH = 64
"""For an outermost list. It is halved at each level of nesting."""


@cache
def _integer_attributes() -> dict[str, list[str]]:
    """For each class of attributes, the fields in which a whole number is the value and not an index."""
    with open(os.path.join(os.path.dirname(__file__), "integer_attributes.json"), encoding="utf-8") as file:
        table: dict[str, list[str]] = json.load(file)
    return table


class ObjectTable:
    """Looks up objects by their index in the table. An index of None, from an absent field, is null."""

    def __init__(self, document: Any) -> None:
        self._nodes = document["nodes"]
        self.root = int(document["root_index"])
        self.version = str(document.get("metadata", {}).get("tvm_version", "")) or None
        self._texts: dict[int, str] = {}
        self._types: dict[int, ValueType] = {}

    def kind(self, index: int | None) -> str:
        """The last word of the object's class: `Call`. For null it is `None`."""
        if index is None:
            return "None"
        return str(self._nodes[index]["type"]).rpartition(".")[2]

    def data(self, index: int | None) -> Any:
        """The object's content: a dict of fields, a list of indices, or a plain value."""
        if index is None:
            return None
        return self._nodes[index].get("data")

    def field(self, index: int | None, *names: str) -> Any:
        """The first of these fields that the object has, or None. Versions of TVM name them differently."""
        fields = self.data(index)
        if isinstance(fields, dict):
            for name in names:
                if name in fields:
                    return fields[name]
        return None

    def items(self, index: int | None, *field_names: str) -> list[int]:
        """The items of an array: the object itself, or the one in a field if any is named."""
        if field_names:
            index = self.field(index, *field_names)
        items = self.data(index)
        if isinstance(items, list):
            return items
        return []

    def entries(self, index: int | None) -> list[tuple[int, int]]:
        """The keys and values of a map."""
        items = self.items(index)
        return list(zip(items[::2], items[1::2]))

    def name(self, index: int) -> str:
        """The name of a variable, buffer or external function."""
        identifier = self.field(index, "vid") or index
        return str(self.data(self.field(identifier, "name", "name_hint", "global_symbol")))

    def value_type(self, index: int | None) -> ValueType:
        """The type that a Type or StructInfo object stands for."""
        if index is None:
            return UNKNOWN
        if index not in self._types:
            self._types[index] = UNKNOWN  # in case it contains itself
            self._types[index] = self._parse_type(index)
        return self._types[index]

    def _parse_type(self, index: int) -> ValueType:
        kind = self.kind(index).removesuffix("StructInfo").removesuffix("Type")
        if kind == "Tuple":
            return tuple_type(map(self.value_type, self.items(index, "fields")))
        if kind == "Func":
            return FUNCTION_TYPE
        if kind != "Tensor":
            return ValueType(kind.lower(), kind="opaque")

        dtype = self.field(index, "dtype")
        if not isinstance(dtype, str):
            dtype = self.field(dtype, "dtype") or ""
        shape_expression = self.field(index, "shape")
        rank = self.field(index, "ndim")
        shape = None
        if self.kind(shape_expression) == "ShapeExpr":
            shape = tuple(as_dim(self.literal(item)) for item in self.items(shape_expression, "values"))
        elif 0 <= rank <= MAX_RANK:
            shape = (None,) * rank
        return ValueType(dtype_name(str(dtype)), shape)

    def attributes(self, owner: int) -> dict[str, Any]:
        """The attributes of a call or function, as Python values."""
        index = self.field(owner, "attrs")
        fields = self.data(index)
        if not isinstance(fields, dict):
            return {}
        if self.kind(index) == "DictAttrs":
            entries = self.entries(fields["__dict__"])
            return {str(self.data(key)): self.literal(value) for key, value in entries}

        integer_fields = _integer_attributes().get(self._nodes[index]["type"], ())
        attributes = {}
        for name, value in fields.items():
            # The table lists an object after those that it refers to.
            if type(value) is int and name not in integer_fields and 0 <= value < index:
                attributes[name] = self.literal(value)
            elif value == "":
                attributes[name] = None
            else:
                attributes[name] = value
        return attributes

    def literal(self, index: int | None, depth: int = 0) -> Any:
        """A list, number, string or element type as a Python value. Any other expression is its text."""
        kind = self.kind(index)
        data = self.data(index)
        if kind in ("Array", "ShapeExpr", "Tuple") and depth < _MAX_LIST_DEPTH:
            items = self.items(index) if kind == "Array" else self.items(index, "values", "fields")
            return [self.literal(item, depth + 1) for item in items[: _MAX_LIST_LENGTH >> depth]]
        if kind in ("IntImm", "FloatImm", "PrimValue", "StringImm"):
            value = data["value"]
            # In TVM 0.25 a number stands in the field itself.
            is_inline = kind == "FloatImm" or (kind == "IntImm" and "dtype" in data)
            if is_inline or not isinstance(value, int) or depth > 2 * _MAX_LIST_DEPTH:
                return value
            return self.literal(value, depth + 1)
        if kind in ("PrimType", "DataTypeImm"):
            return data.get("dtype") or data.get("value")
        if isinstance(data, dict) and index is not None:
            return self.text(index)
        return data

    def text(self, index: int) -> str:
        """An expression of TensorIR, much as TVMScript writes it."""
        if index not in self._texts:
            self._texts[index] = "…"  # in case it contains itself
            self._texts[index] = self._format_expression(index)[:_MAX_TEXT_LENGTH]
        return self._texts[index]

    def _format_expression(self, index: int) -> str:
        kind = self.kind(index)
        if kind in _INFIX_SYMBOLS:
            left = self._format_operand(self.field(index, "a"), kind, is_left=True)
            right = self._format_operand(self.field(index, "b"), kind, is_left=False)
            return f"{left} {_INFIX_SYMBOLS[kind]} {right}"
        if kind.endswith(("Var", "Buffer")) and kind != "IterVar":
            return self.name(index)
        if kind.endswith("Imm") or not isinstance(self.data(index), dict):
            return str(self.literal(index))
        if kind.endswith(("Load", "Store")):
            buffer = self.text(self.field(index, "buffer", "source"))
            return f"{buffer}[{self._format_list(self.items(index, 'indices'))}]"

        if kind == "Call":
            function = self.text(self.field(index, "op")).rpartition(".")[2]
            operands = self.items(index, "args")
        else:
            function = kind.lower() if kind in ("Min", "Max") else kind
            operands = [self.field(index, name) for name in _OPERAND_FIELDS]
        return f"T.{function}({self._format_list(operands)})"

    def _format_operand(self, index: int, operator: str, *, is_left: bool) -> str:
        """An operand of an infix operator, in parentheses unless it is plain that it needs none."""
        kind = self.kind(index)
        binds_tighter = operator in ("Add", "Sub") and kind in ("Mul", "Div", "FloorDiv", "FloorMod")
        if kind not in _INFIX_SYMBOLS or binds_tighter or (is_left and kind == operator):
            return self.text(index)
        return f"({self.text(index)})"

    def _format_list(self, indices: list[Any]) -> str:
        return ", ".join(self.text(index) for index in indices if index is not None)


def as_dim(size: object) -> Dim:
    """A literal as a dimension. Anything but a size or a symbolic expression is unknown."""
    if isinstance(size, str) or (isinstance(size, int) and size >= 0):
        return size
    return None
