"""Finding the nodes whose result's size is decided by runtime data.

Only causes are listed. A size that is computed from another tensor's shape is never one, even where
that tensor's own size depends on data.
"""

from __future__ import annotations

from collections.abc import Iterator

from opscope.formats.onnx.operators.control_flow import Iteration, iteration_of
from opscope.formats.onnx.operators.operands import int_attribute, operand, original, stored_numbers
from opscope.formats.onnx.shapes.bounds import BOUNDED, FIXED, FREE, Bounds, limits, result_bounds, widest
from opscope.formats.onnx.types import dtype_name
from opscope.graph.dtypes import is_integer
from opscope.graph.model import DataDependentSize, Graph, Model, Node, Value

_GROWING: dict[str, dict[int, str]] = {
    "AffineGrid": {1: "size"},
    "BlackmanWindow": {0: "size"},
    "CenterCropPad": {1: "shape"},
    "Col2Im": {1: "image shape"},
    "ConstantOfShape": {0: "shape"},
    "DFT": {1: "length"},
    "Expand": {1: "shape"},
    "HammingWindow": {0: "size"},
    "HannWindow": {0: "size"},
    "MaxUnpool": {2: "output shape"},
    "MelWeightMatrix": {0: "number of bins", 1: "length"},
    "OneHot": {1: "depth"},
    "Pad": {1: "pads"},
    "Resize": {2: "scales", 3: "sizes"},
    "Tile": {1: "repeats"},
    "Upsample": {1: "scales"},
}
"""Operands that make the result larger as they grow."""

_SELECTING: dict[str, dict[int, str]] = {
    "Compress": {1: "condition"},
    "NonMaxSuppression": {1: "scores", 0: "boxes"},
    "NonZero": {0: "input"},
    "Reshape": {1: "shape"},
    "Slice": {2: "ends", 1: "starts", 4: "steps"},
    "Split": {1: "sizes"},
    "StringNormalizer": {0: "input"},
    "TopK": {1: "k"},
    "Unique": {0: "input"},
}
"""Operands that decide the size of a result that cannot outgrow the node's input."""

_APPENDING = ("Concat", "Pad", "SequenceInsert", "Tile")


def find_data_dependent_sizes(model: Model) -> list[DataDependentSize]:
    flow = _Flow({value: BOUNDED if value.type.dtype == "bool" else FREE for value in model.graph.inputs})
    # Bounds only ever widen. Going round again carries them through loops and cycles.
    while flow.changed:
        flow.changed = False
        flow.visited.clear()
        flow.graph(model.graph)
    return [found for node in flow.visited for found in _causes(node, flow)]


class _Flow:
    def __init__(self, known: dict[Value, Bounds]) -> None:
        self.known = known
        self.changed = True
        self.visited: list[Node] = []

    def of(self, value: Value | None) -> Bounds:
        return FIXED if value is None else self.known.get(value, FIXED)

    def widen(self, value: Value | None, *sources: Bounds) -> None:
        if value is not None and any(bounds.data for bounds in sources):
            wider = widest([self.of(value), *sources])
            self.changed |= wider != self.of(value)
            self.known[value] = wider

    def graph(self, graph: Graph) -> None:
        for value in graph.dangling:
            self.widen(value, FREE)
        for node in graph.nodes:
            self.visited.append(node)
            operands = [self.of(value) for value in node.inputs]
            if node.callee is not None and (body := graph.dialect.instance(node)) is not None:
                for formal, actual in zip(body.inputs, operands):
                    self.widen(formal, actual)
                self._leave(node, body, FIXED)
            elif node.op == "If" and node.subgraphs:
                for branch in node.subgraphs:
                    self._leave(node, branch, BOUNDED if widest(operands).data else FIXED)
            elif node.subgraphs:
                self._iterate(node)
            else:
                for position, result in enumerate(node.outputs):
                    self.widen(result, result_bounds(node, operands, position))

    def trips(self, loop: Node) -> tuple[Value | None, str, Bounds]:
        """What decides how often a Loop runs."""
        count = operand(loop, 0)
        limit = BOUNDED if limits(loop, 0, self.of(count)) else FREE
        if self.of(count).data:
            return count, "trip count", limit
        for condition in (*loop.subgraphs[0].outputs[:1], operand(loop, 1)):
            if self.of(condition).data:
                return condition, "condition", limit
        return None, "", FIXED

    def _leave(self, node: Node, body: Graph, also: Bounds) -> None:
        self.graph(body)
        for result, inner in zip(node.outputs, body.outputs):
            self.widen(result, self.of(inner), also)

    def _iterate(self, node: Node) -> None:
        iteration = iteration_of(node)
        if iteration is None:  # we do not know how it feeds its graphs
            for inner in node.subgraphs:
                for value in (*inner.inputs, *node.outputs):
                    self.widen(value, FREE)
                self.graph(inner)
            return
        trips = self.trips(node)[2] if node.op == "Loop" else FIXED
        if node.op == "Loop" and iteration.body.inputs:
            self.widen(iteration.body.inputs[0], Bounds(trips.data, True, trips.above))
        for stacked in iteration.read:
            self.widen(stacked.piece, self.of(stacked.whole))
        for item in iteration.carried:
            # Even a plain counter depends on data if the number of iterations does.
            counted = FIXED if original(item.after) is item.before else trips
            for value in (item.before, item.final):
                self.widen(value, self.of(item.initial), self.of(item.after), counted)
        self.graph(iteration.body)
        for stacked in iteration.written:
            self.widen(stacked.whole, self.of(stacked.piece))


def _causes(node: Node, flow: _Flow) -> Iterator[DataDependentSize]:
    if node.category in ("other", "call"):
        return
    if node.op == "Range":
        falling = (stored_numbers(operand(node, 2)) or [1])[0] < 0
        for position, argument in ((1, "limit"), (0, "start"), (2, "step")):
            value = operand(node, position)
            bounds = flow.of(value)
            if value is not None and bounds.data:
                # A step of 1 is the smallest that whole numbers can take.
                by_side = bounds.above if (position == 1) != falling else bounds.below
                bounded = by_side if position < 2 else _counts_in_integers(node)
                yield DataDependentSize(node, value, argument, bounded)
    elif node.op == "Loop" and (iteration := iteration_of(node)) is not None and _grows(iteration):
        value, argument, bounds = flow.trips(node)
        if value is not None:
            yield DataDependentSize(node, value, argument, bounds.above)
    elif node.op in _GROWING:
        is_opset_10_resize = node.op == "Resize" and len(node.inputs) == 2
        for position, argument in _GROWING["Upsample" if is_opset_10_resize else node.op].items():
            if (value := operand(node, position)) is not None and flow.of(value).data:
                yield DataDependentSize(node, value, argument, flow.of(value).above)
    else:
        for position, argument in _SELECTING.get(node.op, {}).items():
            if (value := operand(node, position)) is not None and flow.of(value).data:
                yield DataDependentSize(node, value, argument, True)
                return


def _grows(iteration: Iteration) -> bool:
    """Whether each iteration adds to a result: by stacking, or by appending to a carried value."""
    for item in iteration.carried:
        node = after.producer if (after := original(item.after)) else None
        if node is not None and node.op in _APPENDING and item.before in map(original, node.inputs):
            return True
    return bool(iteration.written)


def _counts_in_integers(node: Node) -> bool:
    """A Range's operands share one type, so any of them tells it."""
    for value in node.reads():
        literal = value.graph.dialect.literal(value)
        dtype = literal.dtype if literal else value.type.dtype
        if literal is None and value.producer is not None and value.producer.op == "Cast":
            dtype = dtype_name(int_attribute(value.producer, "to"))
        if dtype:
            return is_integer(dtype)
    return False
