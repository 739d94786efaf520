"""The table of objects in Relay's `save_json`, in which every field is a string."""

from __future__ import annotations

import base64
import re
from typing import Any

from opscope.formats.tvm.arrays import weight_from_base64
from opscope.formats.tvm.expressions import FUNCTION_TYPE, dtype_name
from opscope.graph.types import UNKNOWN, ValueType, tuple_type
from opscope.graph.weights import Weight

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_FLOAT = re.compile(r"-?([\d.]+(e[-+]?\d+)?|inf)")
_OBJECT_ATTRIBUTES = re.compile(
    r"channels|units|.*layout|.*shape|strides|padding|dilation|.*_size|axes|begin|end|indices_or_sections"
)
"""The names of the attributes that are known to refer to objects."""
_LITERAL_KINDS = ("Array", "FloatImm", "IntImm", "String", "StringImm")
_MAX_CHILD_DISTANCE = 40
"""How far after an object the table is taken to list the objects that it refers to."""
_MAX_ARRAY_DEPTH = 3
_MAX_INNER_ARRAY_LENGTH = 32


class ObjectTable:
    """Looks up objects by their index in the table. Index 0 is the null object."""

    def __init__(self, document: Any) -> None:
        self._nodes = document["nodes"]
        self._tensors = document.get("b64ndarrays", [])
        self.root = int(document["root"])
        self.version = str(document.get("attrs", {}).get("tvm_version", "")) or None
        self._types: dict[int, ValueType] = {}

    def type_key(self, index: int) -> Any:
        """The full name of the object's class: `relay.Call`."""
        return self._nodes[index]["type_key"]

    def kind(self, index: int) -> str:
        """The last word of the object's class: `Call`."""
        return str(self._nodes[index]["type_key"]).rpartition(".")[2]

    def field(self, index: int, name: str) -> int:
        """The number in a field, which is mostly another object's index. 0 if there is no such field."""
        return int(self._nodes[index].get("attrs", {}).get(name, 0))

    def items(self, index: int, field_name: str | None = None) -> list[int]:
        """The items of an array: the object itself, or the one in its field of that name."""
        if field_name is not None:
            index = self.field(index, field_name)
        return [int(item) for item in self._nodes[index].get("data", ())]

    def entries(self, index: int) -> dict[str, int]:
        """The entries of a map. Its keys are either listed apart, or alternate with its values."""
        items = self.items(index)
        if "keys" in self._nodes[index]:
            return dict(zip(map(str, self._nodes[index]["keys"]), items))
        return dict(zip(map(self.text, items[::2]), items[1::2]))

    def text(self, index: int) -> str:
        """The content of a string, or the name of an operator."""
        node = self._nodes[index]
        decoded = base64.b64decode(node.get("repr_b64", "")).decode(errors="replace")
        return str(node.get("repr_str") or node.get("global_key") or decoded)

    def name(self, index: int) -> str:
        """The name of a variable, constructor or type."""
        identifier = self.field(index, "vid") or index
        hint = str(self._nodes[identifier]["attrs"]["name_hint"])
        if hint.isdecimal():
            return self.text(int(hint))
        return hint  # before TVM 0.7 a name stood in the field itself

    def weight(self, index: int) -> Weight:
        """The tensor of a constant."""
        return weight_from_base64(self._tensors[self.field(index, "data")])

    def value_type(self, index: int) -> ValueType:
        """The type that an object stands for. Unknown if it is none."""
        if index in self._types:
            return self._types[index]
        value_type = self._types[index] = UNKNOWN  # in case it contains itself
        kind = self.kind(index)
        if kind == "TensorType":
            sizes = map(self._literal, self.items(index, "shape"))
            shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
            value_type = ValueType(dtype_name(str(self._nodes[index]["attrs"]["dtype"])), shape)
        elif kind == "TupleType":
            value_type = tuple_type(map(self.value_type, self.items(index, "fields")))
        elif kind == "TypeCall":
            value_type = ValueType(self.name(self.field(index, "func")), kind="opaque")
        elif kind == "RefType":
            value_type = ValueType("ref", kind="opaque")
        elif kind == "FuncType":
            value_type = FUNCTION_TYPE
        self._types[index] = value_type
        return value_type

    def attributes(self, owner: int) -> dict[str, Any]:
        """The attributes of a call or function, as Python values."""
        index = self.field(owner, "attrs")
        if self.kind(index) == "DictAttrs":
            entries = self.entries(self.field(index, "__dict__"))
            return {name: self._literal(value) for name, value in entries.items()}
        fields = self._nodes[index].get("attrs", {})
        return {name: self._decode_attribute(index, name, str(text)) for name, text in fields.items()}

    def _decode_attribute(self, owner: int, name: str, text: str) -> Any:
        """The value of one field of an operator's attributes.

        The file does not say whether a whole number is the value itself or an object's index. It is taken
        for an index if the name is known to refer to an object, or if that object closely follows its owner.
        """
        if not _INTEGER.fullmatch(text):
            if _FLOAT.fullmatch(text):
                return float(text)
            return text
        number = int(text)
        may_be_index = 0 <= number < len(self._nodes) and self.kind(number) in _LITERAL_KINDS
        if _OBJECT_ATTRIBUTES.fullmatch(name) and (may_be_index or number == 0):
            return self._literal(number)
        if may_be_index and owner < number <= owner + _MAX_CHILD_DISTANCE:
            return self._literal(number)
        return number

    def _literal(self, index: int, depth: int = 0) -> Any:
        """An array, number or string as a Python value. Of any other object, the name of its kind."""
        kind = self.kind(index)
        if kind == "Array" and depth < _MAX_ARRAY_DEPTH:
            items = self.items(index)
            if depth > 0:
                items = items[:_MAX_INNER_ARRAY_LENGTH]
            return [self._literal(item, depth + 1) for item in items]
        if kind == "IntImm":
            return int(self._nodes[index]["attrs"]["value"])
        if kind == "FloatImm":
            return float(self._nodes[index]["attrs"]["value"])
        if kind == "String":
            return self.text(index)
        if kind in ("", "Any"):  # the null object, and an unknown size
            return None
        return kind
