"""What TensorRT's layers mean."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import reduce

from opscope.formats.tensorrt.layer_graph import onnx_origins
from opscope.graph.model import AttributeValue, Dialect, Model, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product
from opscope.graph.scopes import Scope, common_prefix, drop_repeated_names
from opscope.graph.types import Shape, ValueType, format_shape
from opscope.graph.weights import Weight

_KEY_ATTRIBUTES = (
    "op",
    "type",
    "operation",
    "to_type",
    "precision",
    "Activation",
    "PluginType",
    "PoolingType",
)
_NAME_CLUTTER = re.compile(r"^__myl_|_myl\d+_\d+$|^.*/(?=[^/]+/)")
"""What the Myelin compiler puts around a kernel's name, and all but the last two parts of a path."""
_PATH_IN_NAME = re.compile(r"(?:^|[ (\[])(/[^ ,)\]]+)")
"""An ONNX node's name that starts with a slash, within a fused layer's name such as `PWN(/a/Add, /a/Mul)`."""
_SIDE_BY_SIDE = " || "
"""What joins the names of layers that read the same input and were fused into one."""
_BRANCH_OR_NODE = re.compile(r".* \((\w+_branch|body)\)$|^(.*) \(\w+\)$")
"""Group 1 is the role in `then (then_branch)`, and group 2 the name in `n_next (If)`."""


class LayerDialect(Dialect):
    """The dialect of networks and engines. A node's `origin` is its LayerRecord."""

    def __init__(self, files: list[str]) -> None:
        self._files = files

    def files(self) -> list[str]:
        return self._files

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        attributes: dict[str, AttributeValue] = node.origin.attributes
        return attributes

    def key_attributes(self, node: Node) -> str:
        words = []
        for name in _KEY_ATTRIBUTES:
            attribute = node.origin.attributes.get(name)
            if isinstance(attribute, str) and attribute != "NONE":
                words.append(attribute.lower())
        if node.category == "other":  # its type says little, and its name more
            words.append(_NAME_CLUTTER.sub("", node.name))
        return ", ".join(words)

    def literal(self, value: Value) -> Weight | None:
        node = value.producer
        if node is not None and node.category == "constant" and node.origin.weights:
            weight: Weight = node.origin.weights[0]
            return weight
        return value.weight

    def source(self, node: Node) -> Sequence[str]:
        return ["ONNX node " + " in ".join(origin) for origin in onnx_origins(node.origin.metadata)]

    def scope(self, node: Node) -> tuple[str, ...] | None:
        """The module path of the first ONNX node that the layer comes from.

        A layer that does several nodes' work side by side is in the module that holds them all.
        """
        origins = onnx_origins(node.origin.metadata)
        if not origins:  # a fused layer's name lists its parts
            origins = [[name] for name in _PATH_IN_NAME.findall(node.name)]
        if _SIDE_BY_SIDE not in node.name:
            origins = origins[:1]
        scopes = [_scope_of(name, outer_names) for name, *outer_names in origins if name]
        if not scopes:
            return None
        return reduce(common_prefix, scopes)

    def refused_shapes(self, model: Model, inputs: Mapping[Value, ValueType]) -> list[str]:
        """Why no optimization profile takes the shapes. An engine runs under one profile for all inputs."""
        # This leaves out shape tensors, whose own shape is fixed, and whose rows bound their values.
        changed_shapes = {}
        for value, value_type in inputs.items():
            if value_type.shape != value.type.shape:
                changed_shapes[value.name] = value_type.shape
        rows = model.tables.get("profiles", [])
        reason_by_profile: dict[int, str] = {}
        for row in rows:
            shape = changed_shapes.get(row["input"]) or ()
            if row["profile"] not in reason_by_profile and _is_out_of_range(shape, row["min"], row["max"]):
                reason_by_profile[row["profile"]] = (
                    f"profile {row['profile']} takes '{row['input']}' from {format_shape(row['min'])} "
                    f"to {format_shape(row['max'])}, not {format_shape(shape)}"
                )
        if not rows or any(row["profile"] not in reason_by_profile for row in rows):
            return []
        return ["the engine cannot run these shapes: " + "; ".join(reason_by_profile.values())]

    def macs(self, node: Node, types: Types) -> Quantity:
        if node.category not in ("layer", "other"):
            return ZERO
        attributes = node.origin.attributes
        output_shape = None
        if outputs := node.writes():
            output_shape = types.of(outputs[0]).shape
        input_shape = None
        if node.op in ("CONVOLUTION", "MATRIX_MULTIPLY") and node.inputs and node.inputs[0]:  # in a network
            input_shape = types.of(node.inputs[0]).shape
        if node.op == "CONVOLUTION" and input_shape:
            channels = input_shape[1:2]
            macs_per_element = product([*channels, *attributes.get("kernel_size_nd", [None])])
            return (product(output_shape) * macs_per_element).scaled(1, attributes.get("num_groups") or 1)
        if node.op == "MATRIX_MULTIPLY" and input_shape:
            is_transposed = attributes.get("op0") == "TRANSPOSE" and len(input_shape) > 1
            summed_size = input_shape[-2] if is_transposed else input_shape[-1]
            return product(output_shape) * product([summed_size])
        if attributes.get("ParameterType") == "Convolution":  # in an engine, with `Weights` as `int8[864]`
            weight_count = re.search(r"\d+", str(attributes.get("Weights")).rpartition("[")[2])
            output_channels = attributes.get("OutMaps")
            if weight_count and isinstance(output_channels, int) and output_channels:
                return product(output_shape).scaled(int(weight_count[0]), output_channels)
        return NOT_KNOWN


def _is_out_of_range(shape: Shape, min_shape: Sequence[int], max_shape: Sequence[int]) -> bool:
    """Whether any fixed dimension lies outside its bounds."""
    return any(
        isinstance(size, int) and not low <= size <= high
        for low, size, high in zip(min_shape, shape, max_shape)
    )


def _scope_of(name: str, outer_names: Sequence[str]) -> Scope:
    """The modules around an ONNX node, from its name or from the branches and nodes around it."""
    if outer_names:
        path = "/".join([_BRANCH_OR_NODE.sub(r"\1\2", step) for step in reversed(outer_names)])
    else:
        path = name.rpartition("/")[0]
    return drop_repeated_names([part for part in path.split("/") if part])
