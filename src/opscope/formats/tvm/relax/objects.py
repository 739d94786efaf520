"""The table of objects in Relax's `save_json`. Type names drift, so only their last word counts."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from opscope.formats.tvm.expressions import FUNCTION_TYPE, dtype_name
from opscope.graph.types import UNKNOWN, Dim, ValueType, tuple_type

_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//", "FloorMod": "%", "Mod": "%"}
_SIGNS |= {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "And": "and", "Or": "or"}
_LONGEST_TEXT = 2000
_DEEPEST = 4


@cache
def _whole_numbers() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "whole_numbers.json"), encoding="utf-8") as file:
        table: dict[str, list[str]] = json.load(file)
    return table


class Objects:
    def __init__(self, parsed: Any) -> None:
        self._nodes, self.root = parsed["nodes"], int(parsed["root_index"])
        self.version = str(parsed.get("metadata", {}).get("tvm_version", "")) or None
        self._texts: dict[int, str] = {}
        self._types: dict[int, ValueType] = {}

    def kind(self, at: int | None) -> str:
        return "None" if at is None else str(self._nodes[at]["type"]).rpartition(".")[2]

    def data(self, at: int | None) -> Any:
        return None if at is None else self._nodes[at].get("data")

    def field(self, at: int | None, *names: str) -> Any:
        """Under the first of the names that it has."""
        fields = self.data(at)
        return (
            next((fields[name] for name in names if name in fields), None)
            if isinstance(fields, dict)
            else None
        )

    def items(self, at: int | None, *names: str) -> list[int]:
        listed = self.data(self.field(at, *names) if names else at)
        return listed if isinstance(listed, list) else []

    def entries(self, at: int | None) -> list[tuple[int, int]]:
        listed = self.items(at)
        return list(zip(listed[::2], listed[1::2]))

    def name(self, at: int) -> str:
        holder = self.field(at, "vid") or at
        return str(self.data(self.field(holder, "name", "name_hint", "global_symbol")))

    def type(self, at: int | None) -> ValueType:
        if at is not None and at not in self._types:
            self._types[at] = UNKNOWN
            self._types[at] = self._type(at)
        return UNKNOWN if at is None else self._types[at]

    def _type(self, at: int) -> ValueType:
        kind = self.kind(at).removesuffix("StructInfo").removesuffix("Type")
        if kind == "Tuple":
            return tuple_type(map(self.type, self.items(at, "fields")))
        if kind != "Tensor":
            return FUNCTION_TYPE if kind == "Func" else ValueType(kind.lower(), kind="opaque")
        dtype, shape, rank = (self.field(at, name) for name in ("dtype", "shape", "ndim"))
        dtype = dtype if isinstance(dtype, str) else self.field(dtype, "dtype") or ""
        if self.kind(shape) == "ShapeExpr":
            return ValueType(dtype_name(str(dtype)), tuple(map(self.dim, self.items(shape, "values"))))
        return ValueType(dtype_name(str(dtype)), (None,) * rank if 0 <= rank <= 64 else None)

    def dim(self, at: int) -> Dim:
        size = self.setting(at)
        return size if isinstance(size, str) or (isinstance(size, int) and size >= 0) else None

    def attributes(self, at: int | None) -> dict[str, Any]:
        if at is None or not isinstance(fields := self.data(at), dict):
            return {}
        if self.kind(at) == "DictAttrs":
            return {str(self.data(key)): self.setting(held) for key, held in self.entries(fields["__dict__"])}
        numbers = _whole_numbers().get(self._nodes[at]["type"], ())
        return {
            name: self.setting(held)
            if type(held) is int and name not in numbers and 0 <= held < at
            else held
            if held != ""
            else None
            for name, held in fields.items()
        }

    def setting(self, at: int | None, depth: int = 0) -> Any:
        kind, held = self.kind(at), self.data(at)
        if kind in ("Array", "ShapeExpr", "Tuple") and depth < _DEEPEST:
            listed = self.items(at) if kind == "Array" else self.items(at, "values", "fields")
            return [self.setting(item, depth + 1) for item in listed[: 64 >> depth]]
        if kind in ("IntImm", "FloatImm", "PrimValue", "StringImm"):
            value = held["value"]
            # In 0.25 a number stands in the field itself.
            is_itself = (
                kind == "FloatImm" or (kind == "IntImm" and "dtype" in held) or not isinstance(value, int)
            )
            return value if is_itself or depth > 2 * _DEEPEST else self.setting(value, depth + 1)
        if kind in ("PrimType", "DataTypeImm"):
            return held.get("dtype") or held.get("value")
        return self.text(at) if isinstance(held, dict) and at is not None else held

    def text(self, at: int) -> str:
        """An expression of TensorIR, much as TVMScript writes it."""
        if at not in self._texts:
            self._texts[at] = "…"
            self._texts[at] = self._text(at)[:_LONGEST_TEXT]
        return self._texts[at]

    def _text(self, at: int) -> str:
        kind = self.kind(at)

        def joined(places: list[Any]) -> str:
            return ", ".join(self.text(place) for place in places if place is not None)

        def operand(name: str) -> str:
            inner = self.field(at, name)
            binds = kind in ("Add", "Sub") and self.kind(inner) in ("Mul", "Div", "FloorDiv", "FloorMod")
            is_bare = self.kind(inner) not in _SIGNS or binds or (name == "a" and self.kind(inner) == kind)
            return self.text(inner) if is_bare else f"({self.text(inner)})"

        if kind in _SIGNS:
            return f"{operand('a')} {_SIGNS[kind]} {operand('b')}"
        if kind.endswith(("Var", "Buffer")) and kind != "IterVar":
            return self.name(at)
        if kind.endswith("Imm") or not isinstance(self.data(at), dict):
            return str(self.setting(at))
        if kind.endswith(("Load", "Store")):
            return f"{self.text(self.field(at, 'buffer', 'source'))}[{joined(self.items(at, 'indices'))}]"
        if kind == "Call":
            return f"T.{self.text(self.field(at, 'op')).rpartition('.')[2]}({joined(self.items(at, 'args'))})"
        operands = [
            self.field(at, name) for name in ("condition", "true_value", "false_value", "a", "b", "value")
        ]
        return f"T.{kind.lower() if kind in ('Min', 'Max') else kind}({joined(operands)})"
