"""Following the inputs' shapes through a Keras model, and counting its MACs."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from opscope.base.errors import MALFORMED
from opscope.formats.graph_builder import DescribedDialect
from opscope.formats.keras.shapes import RECURRENT, MisfitError
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, Quantity, product, total
from opscope.graph.types import Dim, Shape, ValueType, fill_unknown

Rule = Callable[[list[ValueType]], ValueType]
_MOST_PASSES = 32
_KERNELS = {
    r"Dense|(Depthwise)?Conv\dD(Transpose)?": 1,
    "|".join([r"SeparableConv\dD", *RECURRENT]): 2,
    "Bidirectional": 4,
}
"""How many matrices each kind of layer has. One with more, as with LoRA, computes something else."""


class KerasDialect(DescribedDialect):
    infers_shapes = True

    def __init__(self, path: str | None) -> None:
        super().__init__([path])
        self.rules: dict[Value, tuple[Rule, list[Value]]] = {}
        """For the first result of each call of a layer, with that call's operands."""
        self.moving_batch: set[Node] = set()
        """Lambdas and raw operations. Every other layer has the batch as its first axis."""

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        types = Types(dict(fixed))
        given = [held.shape[0] for held in map(types.of, model.graph.inputs) if held.shape]
        batch = next(filter(None, given), "batch")
        types.inferred |= {value: _with_batch(types.of(value), batch) for value in model.graph.inputs}
        for _ in range(_MOST_PASSES):  # a layer that is called twice may feed itself
            before, types.conflicts = dict(types.inferred), []
            self._follow(model.graph, types)
            if types.inferred == before:
                break
        return types

    def macs(self, node: Node, types: Types) -> Quantity:
        """Each element of a kernel is used once at each position of the result, or else of the input."""
        matrices = [v.weight for v in node.reads() if v.weight and len(v.weight.shape) > 1]
        # A GRU's bias, its third variable, has two rows.
        kernels = [weight.size for weight in matrices if not weight.name.endswith(("bias", "/2"))]
        expected = next((count for kinds, count in _KERNELS.items() if re.fullmatch(kinds, node.op)), None)
        if expected is None:
            return super().macs(node, types)
        calls = [(value, self.rules[value][1][0]) for value in node.writes() if value in self.rules]
        by_input = node.op in (*RECURRENT, "Bidirectional") or node.op.endswith("Transpose")
        channels = 1 if node.attributes.get("data_format") == "channels_first" else -1
        shapes = [types.of(given if by_input else result).shape for result, given in calls]
        macs = total(_positions(shape, channels) for shape in shapes).scaled(sum(kernels))
        return macs if calls and len(kernels) == expected and not macs.unknown else NOT_KNOWN

    def _follow(self, graph: Graph, types: Types) -> None:
        for node in graph.nodes:
            operands = [types.of(value) for value in node.inputs if value and not value.weight]
            found: dict[Value, ValueType] = {}
            if node.category == "call":
                body = node.subgraphs[0]
                types.inferred |= {v: fill_unknown(v.type, held) for v, held in zip(body.inputs, operands)}
                self._follow(body, types)
                found = dict(zip(node.writes(), map(types.of, body.outputs)))
            batches = {held.shape[0] for held in operands if held.shape} - {None}
            batch = batches.pop() if len(batches) == 1 and node not in self.moving_batch else None
            for value in node.writes():
                if value in self.rules:
                    rule, given = self.rules[value]
                    try:
                        found[value] = rule([types.of(operand) for operand in given])
                    except MisfitError as error:
                        types.conflicts.append((node, str(error)))
                    except MALFORMED:  # a setting of a form that the rule does not know
                        pass
                types.inferred[value] = _with_batch(
                    fill_unknown(value.type, found.get(value, value.type)), batch
                )


def _with_batch(held: ValueType, batch: Dim) -> ValueType:
    if not held.shape or held.shape[0] is not None:
        return held
    return replace(held, shape=(batch, *held.shape[1:]))


def _positions(shape: Shape | None, channels: int) -> Quantity:
    return product(
        [dim for axis, dim in enumerate(shape) if axis != channels % len(shape)] if shape else None
    )
