"""Following the inputs' shapes through a Keras model, and counting its MACs."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import NamedTuple

from opscope.base.errors import MALFORMED_ERRORS
from opscope.formats.graph_builder import DescribedDialect
from opscope.formats.keras.shapes import RECURRENT_LAYERS, ShapeMismatchError
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, Quantity, product, total
from opscope.graph.types import Dim, Shape, ValueType, fill_unknown

_MAX_PASSES = 32
_KERNEL_COUNTS = {
    r"Dense|(Depthwise)?Conv\dD(Transpose)?": 1,
    "|".join([r"SeparableConv\dD", *RECURRENT_LAYERS]): 2,
    "Bidirectional": 4,
}
"""How many kernels each class of layer has. One with more, as with LoRA, computes something else."""


class LayerCall(NamedTuple):
    """One call of a layer. A shared layer is one node with several calls."""

    infer_type: Callable[[list[ValueType]], ValueType]
    """Gives the type of the call's first result from those of its operands."""
    operands: list[Value]


class KerasDialect(DescribedDialect):
    """Infers types and MACs from the calls that `LayerBuilder` records."""

    infers_shapes = True

    def __init__(self, path: str | None) -> None:
        super().__init__([path])
        self.calls: dict[Value, LayerCall] = {}
        """Each call of a layer, by its first result."""
        self.may_move_batch: set[Node] = set()
        """Lambdas and raw operations. Every other layer has the batch as its first axis."""

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        types = Types(dict(fixed))
        batch = _input_batch(model.graph, types)
        for value in model.graph.inputs:
            types.inferred[value] = _with_batch(types.of(value), batch)
        for _ in range(_MAX_PASSES):  # a layer that is called twice may feed itself
            previous = dict(types.inferred)
            types.conflicts = []
            self._propagate_types(model.graph, types)
            if types.inferred == previous:
                break
        return types

    def macs(self, node: Node, types: Types) -> Quantity:
        """Multiply-accumulates of all the layer's calls.

        Each element of a kernel is used once at each position of the result. For a recurrent layer or a
        transposed convolution, it is at each position of the input.
        """
        expected_kernels = _expected_kernel_count(node.op)
        if expected_kernels is None:
            return super().macs(node, types)
        kernel_sizes = _kernel_sizes(node)
        values = [value for value in node.writes() if value in self.calls]
        if not values or len(kernel_sizes) != expected_kernels:
            return NOT_KNOWN

        if node.op in (*RECURRENT_LAYERS, "Bidirectional") or node.op.endswith("Transpose"):
            values = [self.calls[result].operands[0] for result in values]
        channel_axis = 1 if node.attributes.get("data_format") == "channels_first" else -1
        positions = total(_count_positions(types.of(value).shape, channel_axis) for value in values)
        macs = positions.scaled(sum(kernel_sizes))
        if macs.unknown:
            return NOT_KNOWN
        return macs

    def _propagate_types(self, graph: Graph, types: Types) -> None:
        """Make one pass over a graph and the models nested in it."""
        for node in graph.nodes:
            operand_types = [types.of(value) for value in node.inputs if value and not value.weight]
            result_types: dict[Value, ValueType] = {}
            if node.category == "call":
                body = node.subgraphs[0]
                for value, operand_type in zip(body.inputs, operand_types):
                    types.inferred[value] = fill_unknown(value.type, operand_type)
                self._propagate_types(body, types)
                result_types = dict(zip(node.writes(), map(types.of, body.outputs)))

            batches = {operand_type.shape[0] for operand_type in operand_types if operand_type.shape} - {None}
            batch = None
            if len(batches) == 1 and node not in self.may_move_batch:
                batch = batches.pop()

            for value in node.writes():
                call = self.calls.get(value)
                if call is not None:
                    try:
                        result_types[value] = call.infer_type(
                            [types.of(operand) for operand in call.operands]
                        )
                    except ShapeMismatchError as error:
                        types.conflicts.append((node, str(error)))
                    except MALFORMED_ERRORS:  # a setting of a form that the rule does not know
                        pass
                value_type = fill_unknown(value.type, result_types.get(value, value.type))
                types.inferred[value] = _with_batch(value_type, batch)


def _input_batch(graph: Graph, types: Types) -> Dim:
    """The batch size of the first input that has one, or else the symbol `batch`."""
    for value in graph.inputs:
        shape = types.of(value).shape
        if shape and shape[0]:
            return shape[0]
    return "batch"


def _with_batch(value_type: ValueType, batch: Dim) -> ValueType:
    """The type with `batch` as its first dimension, if that is unknown."""
    if not value_type.shape or value_type.shape[0] is not None:
        return value_type
    return replace(value_type, shape=(batch, *value_type.shape[1:]))


def _expected_kernel_count(class_name: str) -> int | None:
    for pattern, count in _KERNEL_COUNTS.items():
        if re.fullmatch(pattern, class_name):
            return count
    return None


def _kernel_sizes(node: Node) -> list[int]:
    """The number of elements in each of the layer's kernels."""
    matrices = [value.weight for value in node.reads() if value.weight and len(value.weight.shape) > 1]
    # A GRU's bias, its third variable, has two rows.
    return [weight.size for weight in matrices if not weight.name.endswith(("bias", "/2"))]


def _count_positions(shape: Shape | None, channel_axis: int) -> Quantity:
    """The number of elements in a shape, apart from its channels."""
    if not shape:
        return NOT_KNOWN
    channel_axis %= len(shape)
    return product([dim for axis, dim in enumerate(shape) if axis != channel_axis])
