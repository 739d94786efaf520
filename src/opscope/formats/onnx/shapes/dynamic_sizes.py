"""Finding the nodes whose result's size is decided by runtime data.

Only causes are listed. A size that is computed from another tensor's shape is never one, even where
that tensor's own size depends on data.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opscope.formats.onnx.operators.control_flow import Iteration, iteration_of
from opscope.formats.onnx.operators.operands import int_attribute, operand, skip_copies, stored_numbers
from opscope.formats.onnx.shapes.bounds import (
    BOUNDED,
    FIXED,
    UNBOUNDED,
    Bounds,
    is_upper_limit,
    output_bounds,
    union,
)
from opscope.formats.onnx.types import dtype_name
from opscope.graph.dtypes import is_integer
from opscope.graph.model import DataDependentSize, Graph, Model, Node, Value

_GROWING_INPUTS: dict[str, dict[int, str]] = {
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
"""The inputs that make an operator's result larger as they grow: their positions and what to call them."""

_SELECTING_INPUTS: dict[str, dict[int, str]] = {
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
"""The inputs that decide the size of a result that cannot outgrow the node's data."""

_APPENDING_OPS = ("Concat", "Pad", "SequenceInsert", "Tile")


def find_data_dependent_sizes(model: Model) -> list[DataDependentSize]:
    """The nodes whose result's size depends on runtime data, in nested graphs and calls too."""
    analysis = _BoundsAnalysis(model.graph)
    analysis.run()
    return [size for node in analysis.visited_nodes for size in _sizes_decided_by(node, analysis)]


class _TripCount(NamedTuple):
    """The runtime data that decides how often a Loop runs."""

    cause: Value | None
    """None if the number of iterations does not depend on data."""
    argument: str
    """What `cause` is to the Loop."""
    bounds: Bounds


class _BoundsAnalysis:
    """Propagates `Bounds` from the main graph's inputs to every value."""

    def __init__(self, main_graph: Graph) -> None:
        self.visited_nodes: list[Node] = []
        """The nodes of the last pass, with those of nested graphs and of each call's body."""
        self._main_graph = main_graph
        self._bounds: dict[Value, Bounds] = {}
        self._changed = True
        for value in main_graph.inputs:
            self._bounds[value] = BOUNDED if value.type.dtype == "bool" else UNBOUNDED

    def run(self) -> None:
        """Pass over the model until nothing changes, which carries bounds through loops and cycles."""
        while self._changed:  # bounds only ever widen, so this ends
            self._changed = False
            self.visited_nodes.clear()
            self._visit_graph(self._main_graph)

    def bounds_of(self, value: Value | None) -> Bounds:
        """A value's bounds so far. It is `FIXED` until data is found to reach it."""
        if value is None:
            return FIXED
        return self._bounds.get(value, FIXED)

    def trip_count(self, loop: Node) -> _TripCount:
        """What decides how often a Loop runs. Only its maximum trip count can bound that."""
        maximum = operand(loop, 0)
        bounds = BOUNDED if is_upper_limit(loop, 0, self.bounds_of(maximum)) else UNBOUNDED
        if self.bounds_of(maximum).depends_on_data:
            return _TripCount(maximum, "trip count", bounds)
        body = loop.subgraphs[0]
        for condition in (*body.outputs[:1], operand(loop, 1)):
            if self.bounds_of(condition).depends_on_data:
                return _TripCount(condition, "condition", bounds)
        return _TripCount(None, "", FIXED)

    def _widen(self, value: Value | None, *sources: Bounds) -> None:
        """Widen a value's bounds to cover those of the sources."""
        if value is None or not any(bounds.depends_on_data for bounds in sources):
            return
        old = self.bounds_of(value)
        new = union([old, *sources])
        if new != old:
            self._bounds[value] = new
            self._changed = True

    def _visit_graph(self, graph: Graph) -> None:
        for value in graph.dangling:
            self._widen(value, UNBOUNDED)
        for node in graph.nodes:
            self.visited_nodes.append(node)
            operands = [self.bounds_of(value) for value in node.inputs]
            if node.callee is not None and (body := graph.dialect.instance(node)) is not None:
                for parameter, argument_bounds in zip(body.inputs, operands):
                    self._widen(parameter, argument_bounds)
                self._visit_body(node, body)
            elif node.op == "If" and node.subgraphs:
                for branch in node.subgraphs:
                    self._visit_body(node, branch, is_chosen_by_data=union(operands).depends_on_data)
            elif node.subgraphs:
                iteration = iteration_of(node)
                if iteration is None:
                    self._visit_unknown_control_flow(node)
                else:
                    self._visit_loop(node, iteration)
            else:
                for index, output in enumerate(node.outputs):
                    self._widen(output, output_bounds(node, operands, index))

    def _visit_body(self, node: Node, body: Graph, is_chosen_by_data: bool = False) -> None:
        """Visit a branch or a called function, whose outputs are the node's."""
        self._visit_graph(body)
        choice = BOUNDED if is_chosen_by_data else FIXED
        for output, body_output in zip(node.outputs, body.outputs):
            self._widen(output, self.bounds_of(body_output), choice)

    def _visit_unknown_control_flow(self, node: Node) -> None:
        """Assume the worst of a node when we do not know how it feeds its subgraphs."""
        for subgraph in node.subgraphs:
            for value in (*subgraph.inputs, *node.outputs):
                self._widen(value, UNBOUNDED)
            self._visit_graph(subgraph)

    def _visit_loop(self, node: Node, iteration: Iteration) -> None:
        trips = FIXED
        if node.op == "Loop":
            trips = self.trip_count(node).bounds
            if iteration.body.inputs:
                iteration_number = Bounds(trips.depends_on_data, has_lower=True, has_upper=trips.has_upper)
                self._widen(iteration.body.inputs[0], iteration_number)
        for scanned in iteration.scan_inputs:
            self._widen(scanned.inner, self.bounds_of(scanned.outer))
        for carried in iteration.carried:
            sources = [self.bounds_of(carried.initial), self.bounds_of(carried.body_output)]
            if skip_copies(carried.body_output) is not carried.body_input:
                # Even a plain counter depends on data if the number of iterations does.
                sources.append(trips)
            self._widen(carried.body_input, *sources)
            self._widen(carried.final, *sources)
        self._visit_graph(iteration.body)
        for scanned in iteration.scan_outputs:
            self._widen(scanned.outer, self.bounds_of(scanned.inner))


def _sizes_decided_by(node: Node, analysis: _BoundsAnalysis) -> Iterator[DataDependentSize]:
    """One finding for each input of the node through which runtime data decides its result's size."""
    if node.category in ("other", "call"):
        return
    if node.op == "Range":
        yield from _range_sizes(node, analysis)
    elif node.op == "Loop":
        iteration = iteration_of(node)
        if iteration is not None and _grows_each_iteration(iteration):
            trips = analysis.trip_count(node)
            if trips.cause is not None:
                yield DataDependentSize(node, trips.cause, trips.argument, bounded=trips.bounds.has_upper)
    elif node.op in _GROWING_INPUTS:
        arguments = _GROWING_INPUTS[node.op]
        if node.op == "Resize" and len(node.inputs) == 2:  # opset 10
            arguments = _GROWING_INPUTS["Upsample"]
        for position, argument in arguments.items():
            value = operand(node, position)
            bounds = analysis.bounds_of(value)
            if value is not None and bounds.depends_on_data:
                yield DataDependentSize(node, value, argument, bounded=bounds.has_upper)
    elif node.op in _SELECTING_INPUTS:
        for position, argument in _SELECTING_INPUTS[node.op].items():
            value = operand(node, position)
            if value is not None and analysis.bounds_of(value).depends_on_data:
                yield DataDependentSize(node, value, argument, bounded=True)
                return  # all are bounded, so one is enough


def _range_sizes(node: Node, analysis: _BoundsAnalysis) -> Iterator[DataDependentSize]:
    step = stored_numbers(operand(node, 2)) or [1]
    is_descending = step[0] < 0
    for position, argument in ((1, "limit"), (0, "start"), (2, "step")):
        value = operand(node, position)
        bounds = analysis.bounds_of(value)
        if value is None or not bounds.depends_on_data:
            continue
        if is_descending:
            bounds = bounds.negated()
        if argument == "limit":
            bounded = bounds.has_upper
        elif argument == "start":
            bounded = bounds.has_lower
        else:
            bounded = _is_integer_range(node)  # a step of 1 is the smallest that whole numbers can take
        yield DataDependentSize(node, value, argument, bounded)


def _grows_each_iteration(iteration: Iteration) -> bool:
    """Whether each iteration adds to a result: as a scan output, or by appending to a carried value."""
    for carried in iteration.carried:
        updated = skip_copies(carried.body_output)
        if updated is None or updated.producer is None:
            continue
        node = updated.producer
        if node.op in _APPENDING_OPS and carried.body_input in map(skip_copies, node.inputs):
            return True
    return bool(iteration.scan_outputs)


def _is_integer_range(node: Node) -> bool:
    """Whether a Range counts in integers. Its inputs share one type, so any of them tells it."""
    for value in node.reads():
        literal = value.graph.dialect.literal(value)
        dtype = value.type.dtype
        if literal is not None:
            dtype = literal.dtype
        elif value.producer is not None and value.producer.op == "Cast":
            dtype = dtype_name(int_attribute(value.producer, "to"))
        if dtype:
            return is_integer(dtype)
    return False
