"""Relay's `save_json`: a table of objects, in which every field is a string."""

from __future__ import annotations

import base64
import re
from typing import Any

from opscope.formats.tvm.arrays import from_base64
from opscope.formats.tvm.expressions import (
    FUNCTION_TYPE,
    Expression,
    Module,
    Steps,
    dtype_name,
    each,
    run_steps,
)
from opscope.graph.types import UNKNOWN, ValueType, tuple_type

_BUILT_IN = {
    "Tuple": (),
    "TupleGetItem": ("tuple_value",),
    "RefCreate": ("value",),
    "RefRead": ("ref",),
    "RefWrite": ("ref", "value"),
}
_OBJECT_FIELDS = re.compile(
    r"channels|units|.*layout|.*shape|strides|padding|dilation|.*_size|axes|begin|end|indices_or_sections"
)
_SETTINGS = ("Array", "FloatImm", "IntImm", "String", "StringImm")
_DEEPEST = 3


class RelayJson:
    def __init__(self, parsed: Any) -> None:
        self._nodes, self._arrays, self._root = (
            parsed["nodes"],
            parsed.get("b64ndarrays", []),
            int(parsed["root"]),
        )
        self.version = str(parsed.get("attrs", {}).get("tvm_version", "")) or None
        self._made: dict[int, Expression | None] = {}
        self._types: dict[int, ValueType] = {}

    def module(self) -> Module:
        if self._kind(self._root) == "Function":
            return Module("Relay", {"main": run_steps(self._expression(self._root))}, self.version)
        if self._kind(self._root) not in ("IRModule", "Module"):
            raise ValueError(f"it holds a {self._kind(self._root)}, not a module")
        listed = self._items(self._field(self._root, "functions"))
        functions = {
            self._name(name): run_steps(self._expression(body))
            for name, body in zip(listed[::2], listed[1::2])
        }
        return Module("Relay", functions, self.version)

    def listed_constants(self) -> list[Expression]:
        """Of a text's metadata."""
        lists = [listed for key, listed in self._entries(self._root).items() if key == "relay.Constant"]
        return [run_steps(self._expression(at)) for listed in lists for at in self._items(listed)]

    def _kind(self, at: int) -> str:
        return str(self._nodes[at]["type_key"]).rpartition(".")[2]

    def _field(self, at: int, name: str) -> int:
        return int(self._nodes[at].get("attrs", {}).get(name, 0))

    def _items(self, at: int) -> list[int]:
        return [int(item) for item in self._nodes[at].get("data", ())]

    def _entries(self, at: int) -> dict[str, int]:
        items = self._items(at)
        if "keys" in self._nodes[at]:
            return dict(zip(map(str, self._nodes[at]["keys"]), items))
        return dict(zip(map(self._text, items[::2]), items[1::2]))

    def _text(self, at: int) -> str:
        node = self._nodes[at]
        encoded = base64.b64decode(node.get("repr_b64", "")).decode(errors="replace")
        return str(node.get("repr_str") or node.get("global_key") or encoded)

    def _name(self, at: int) -> str:
        """Before 0.7 a name stood in the field itself."""
        hint = str(self._nodes[self._field(at, "vid") or at]["attrs"]["name_hint"])
        return self._text(int(hint)) if hint.isdecimal() else hint

    def _expression(self, at: int) -> Steps[Expression]:
        if at not in self._made:
            self._made[at] = None
            made = self._made[at] = yield from self._make(at)
            if made.kind != "constant":
                made.type = self._type(
                    self._field(at, "_checked_type_") or self._field(at, "type_annotation")
                )
        if (found := self._made[at]) is None:
            raise ValueError(f"object {at} contains itself")
        return found

    def _all(self, places: list[int]) -> Steps[list[Expression]]:
        return each(map(self._expression, places))

    def _make(self, at: int) -> Steps[Expression]:
        kind = self._kind(at)

        def fields(*names: str) -> list[int]:
            return [self._field(at, name) for name in names]

        def items(name: str) -> list[int]:
            return self._items(self._field(at, name))

        match kind:
            case "Var" | "GlobalVar" | "Constructor":
                return Expression(
                    "var" if kind == "Var" else "global" if kind == "GlobalVar" else "constructor",
                    self._name(at),
                )
            case "Op":
                return Expression("operator", self._text(at))
            case "Constant":
                weight = from_base64(self._arrays[self._field(at, "data")])
                return Expression("constant", type=weight.type, weight=weight)
            case "Call":
                parts = yield self._all([*fields("op"), *items("args")])
                return Expression("call", "", parts, attributes=self._attributes(self._field(at, "attrs")))
            case "Function":
                variables = yield self._all(items("params"))
                return Expression(
                    "function",
                    "",
                    (yield self._all(fields("body"))),
                    variables,
                    self._attributes(self._field(at, "attrs")),
                )
            case "Let":
                variable, *parts = yield self._all(fields("var", "value", "body"))
                return Expression("block", "", parts, [variable])
            case "If":
                return Expression("if", "", (yield self._all(fields("cond", "true_branch", "false_branch"))))
            case "Match":
                return Expression("match", "", (yield self._all([*fields("data"), *items("clauses")])))
            case "Clause":
                bound: list[int] = []
                pattern = self._pattern(self._field(at, "lhs"), bound)
                return Expression(
                    "clause", pattern, (yield self._all(fields("rhs"))), (yield self._all(bound))
                )
            case "PrimFunc":
                return Expression("primitive", attributes={"text": []})
            case _ if kind in _BUILT_IN:
                parts = yield self._all(
                    [*fields(*_BUILT_IN[kind]), *(items("fields") if kind == "Tuple" else ())]
                )
                return Expression(
                    "built in",
                    kind,
                    parts,
                    attributes={"index": self._field(at, "index")} if "Item" in kind else {},
                )
        raise ValueError(f"a {self._nodes[at]['type_key']} is not an expression of Relay")

    def _pattern(self, at: int, bound: list[int]) -> str:
        kind = self._kind(at)
        if kind == "PatternVar":
            bound.append(self._field(at, "var"))
            return self._name(bound[-1])
        name = (
            self._name(self._field(at, "constructor"))
            if kind == "PatternConstructor"
            else "_" * ("Wild" in kind)
        )
        parts = [self._pattern(part, bound) for part in self._items(self._field(at, "patterns"))]
        return f"{name}({', '.join(parts)})" if parts else name

    def _type(self, at: int) -> ValueType:
        if at not in self._types:
            self._types[at] = UNKNOWN
            kind = self._kind(at)
            if kind == "TensorType":
                sizes = (self._setting(dim) for dim in self._items(self._field(at, "shape")))
                shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
                self._types[at] = ValueType(dtype_name(str(self._nodes[at]["attrs"]["dtype"])), shape)
            elif kind == "TupleType":
                self._types[at] = tuple_type(map(self._type, self._items(self._field(at, "fields"))))
            elif kind in ("TypeCall", "RefType"):
                self._types[at] = ValueType(
                    "ref" if kind == "RefType" else self._name(self._field(at, "func")), kind="opaque"
                )
            elif kind == "FuncType":
                self._types[at] = FUNCTION_TYPE
        return self._types[at]

    def _attributes(self, at: int) -> dict[str, Any]:
        if self._kind(at) == "DictAttrs":
            return {
                key: self._setting(held) for key, held in self._entries(self._field(at, "__dict__")).items()
            }
        return {
            name: self._attribute(at, name, str(text))
            for name, text in self._nodes[at].get("attrs", {}).items()
        }

    def _attribute(self, owner: int, name: str, text: str) -> Any:
        """The file does not say whether a number is itself or an object's. An object's parts follow it."""
        if not re.fullmatch(r"-?[0-9]{1,18}", text):
            return float(text) if re.fullmatch(r"-?([\d.]+(e[-+]?\d+)?|inf)", text) else text
        number = int(text)
        is_object = 0 <= number < len(self._nodes) and self._kind(number) in _SETTINGS
        if _OBJECT_FIELDS.fullmatch(name) and (is_object or not number):
            return self._setting(number)
        return self._setting(number) if is_object and owner < number <= owner + 40 else number

    def _setting(self, at: int, depth: int = 0) -> Any:
        kind = self._kind(at)
        if kind == "Array" and depth < _DEEPEST:
            return [self._setting(item, depth + 1) for item in self._items(at)[: 32 if depth else None]]
        if kind in ("IntImm", "FloatImm"):
            return (int if kind == "IntImm" else float)(self._nodes[at]["attrs"]["value"])
        return self._text(at) if kind == "String" else None if kind in ("", "Any") else kind
