"""A node's attributes, and the tensor that a Constant node holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opscope.formats.onnx.schema import Proto, text
from opscope.formats.onnx.tensors.weights import DenseWeight, ListWeight, SparseWeight, Storage
from opscope.formats.onnx.types import read_type
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import AttributeReference, AttributeValue, Graph
from opscope.graph.weights import Weight

_VALUE_FIELDS = {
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

FLOAT, INT, STRING, TENSOR, FLOATS, INTS, STRINGS = 1, 2, 3, 4, 6, 7, 8
"""Values of `AttributeProto.type`."""
SELF_CONTAINED = frozenset((FLOAT, INT, STRING, FLOATS, INTS, STRINGS))
"""The types of numbers and strings, which hold no tensor or graph."""

_CONSTANT_DTYPES = {
    "f": "float32",
    "floats": "float32",
    "i": "int64",
    "ints": "int64",
    "s": "string",
    "strings": "string",
}
"""The element type of a Constant that is not given as a tensor, by the field that holds it."""
_MAX_LITERAL_SIZE = 16


def value_field(attribute: Proto) -> str | None:
    """The name of the field that holds an AttributeProto's value, such as `ints`. None if it has none."""
    if attribute.type:
        return _VALUE_FIELDS.get(attribute.type)
    # The oldest files state no type.
    for descriptor, _ in attribute.ListFields():
        field: str = descriptor.name
        if field in _VALUE_FIELDS.values():
            return field
    return None


def graphs_in(attribute: Proto) -> Iterator[tuple[str, Proto]]:
    """The graphs that an attribute holds, each with the name of its role."""
    field = value_field(attribute)
    if field == "g":
        yield text(attribute.name), attribute.g
    elif field == "graphs":
        for index, graph in enumerate(attribute.graphs):
            yield f"{text(attribute.name)}.{index}", graph


def read_attribute(attribute: Proto, storage: Storage, subgraphs: Mapping[str, Graph]) -> AttributeValue:
    """Convert an AttributeProto to a neutral value. `subgraphs` has the node's nested graphs by role."""
    if attribute.ref_attr_name:
        return AttributeReference(text(attribute.ref_attr_name))
    field = value_field(attribute)
    if field is None:
        return None
    content = getattr(attribute, field)
    match field:
        case "f":
            return shortest_float32(content)
        case "i":
            return int(content)
        case "s":
            return text(content)
        case "t":
            return DenseWeight(content, storage)
        case "sparse_tensor":
            return SparseWeight(content, storage)
        case "tp":
            return read_type(content)
        case "g":
            return subgraphs.get(text(attribute.name))
        case "floats":
            return [shortest_float32(item) for item in content]
        case "strings":
            return [text(item) for item in content]
        case "tensors":
            return [DenseWeight(item, storage) for item in content]
        case "sparse_tensors":
            return [SparseWeight(item, storage) for item in content]
        case "type_protos":
            return [read_type(item) for item in content]
        case "graphs":
            return [subgraphs.get(role) for role, _ in graphs_in(attribute)]
    return list(content)  # ints


def constant_tensor(attribute: Proto, storage: Storage, name: str) -> Weight | None:
    """The content of a Constant node, from its one attribute."""
    if attribute.ref_attr_name:
        return None
    field = value_field(attribute)
    if field == "t":
        return DenseWeight(attribute.t, storage, name)
    if field == "sparse_tensor":
        return SparseWeight(attribute.sparse_tensor, storage, name)
    if field in _CONSTANT_DTYPES:
        return ListWeight(name, _CONSTANT_DTYPES[field], read_attribute(attribute, storage, {}))
    return None


def counts_as_weight(tensor: Weight) -> bool:
    """Whether a Constant's tensor is a parameter. Single numbers and short lists of indices are literals."""
    if tensor.size <= 1:
        return False
    is_index_list = tensor.dtype in ("int64", "int32") and len(tensor.shape) == 1
    return not (is_index_list and tensor.size <= _MAX_LITERAL_SIZE)
