"""A node's attributes, and the tensor that a Constant node holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opscope.formats.onnx.schema import Proto, text
from opscope.formats.onnx.tensors.weights import DenseWeight, ListWeight, SparseWeight, Storage
from opscope.formats.onnx.types import read_type
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import AttributeReference, AttributeValue, Graph
from opscope.graph.weights import Weight

FIELDS = {
    1: "f",
    2: "i",
    3: "s",
    4: "t",
    5: "g",
    6: "floats",
    7: "ints",
    8: "strings",
    9: "tensors",
    10: "graphs",
    11: "sparse_tensor",
    12: "sparse_tensors",
    13: "tp",
    14: "type_protos",
}
"""The field that holds an attribute's value, by the attribute's type."""

FLOAT, INT, TENSOR = 1, 2, 4
SELF_CONTAINED = frozenset((FLOAT, INT, 3, 6, 7, 8))
"""The types of numbers and strings, which hold no tensor or graph."""
_CONSTANT_DTYPES = {"f": "float32", "floats": "float32", "i": "int64", "ints": "int64"}
_LONGEST_LITERAL = 16


def value_field(attribute: Proto) -> str | None:
    if attribute.type:
        return FIELDS.get(attribute.type)
    # The oldest files state no type.
    return next((field.name for field, _ in attribute.ListFields() if field.name in FIELDS.values()), None)


def graphs_in(attribute: Proto) -> Iterator[tuple[str, Proto]]:
    """The graphs that an attribute holds, each with the name of its role."""
    field = value_field(attribute)
    if field == "g":
        yield text(attribute.name), attribute.g
    elif field == "graphs":
        yield from ((f"{text(attribute.name)}.{at}", graph) for at, graph in enumerate(attribute.graphs))


def read_attribute(attribute: Proto, storage: Storage, subgraphs: Mapping[str, Graph]) -> AttributeValue:
    if attribute.ref_attr_name:
        return AttributeReference(text(attribute.ref_attr_name))
    field = value_field(attribute)
    if field is None:
        return None
    held = getattr(attribute, field)
    match field:
        case "f":
            return shortest_float32(held)
        case "i":
            return int(held)
        case "s":
            return text(held)
        case "t":
            return DenseWeight(held, storage)
        case "sparse_tensor":
            return SparseWeight(held, storage)
        case "tp":
            return read_type(held)
        case "g":
            return subgraphs.get(text(attribute.name))
        case "floats":
            return [shortest_float32(item) for item in held]
        case "strings":
            return [text(item) for item in held]
        case "tensors":
            return [DenseWeight(item, storage) for item in held]
        case "sparse_tensors":
            return [SparseWeight(item, storage) for item in held]
        case "type_protos":
            return [read_type(item) for item in held]
        case "graphs":
            return [subgraphs.get(role) for role, _ in graphs_in(attribute)]
    return list(held)


def constant_tensor(attribute: Proto, storage: Storage, name: str) -> Weight | None:
    """The content of a Constant node, from its one attribute."""
    field = None if attribute.ref_attr_name else value_field(attribute)
    if field == "t":
        return DenseWeight(attribute.t, storage, name)
    if field == "sparse_tensor":
        return SparseWeight(attribute.sparse_tensor, storage, name)
    if field in (*_CONSTANT_DTYPES, "s", "strings"):
        content = read_attribute(attribute, storage, {})
        return ListWeight(name, _CONSTANT_DTYPES.get(field or "", "string"), content)
    return None


def counts_as_weight(tensor: Weight) -> bool:
    """Single numbers and short lists of indices or sizes are a program's literals, not parameters."""
    if tensor.size <= 1:
        return False
    is_index_list = tensor.dtype in ("int64", "int32") and len(tensor.shape) == 1
    return not (is_index_list and tensor.size <= _LONGEST_LITERAL)
