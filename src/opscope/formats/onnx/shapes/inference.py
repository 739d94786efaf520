"""Types for a whole model: walks the graphs and asks for each node's results in turn.

We walk, and not the inference library, so that a node that it rejects costs only that node's shapes,
each call of a function gets its own, and a size that grows in a loop is not taken from the first pass.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from opscope.formats.onnx.operators.control_flow import NO_LIMIT, Iteration, iteration_of, may_stop_early
from opscope.formats.onnx.operators.operands import operand
from opscope.formats.onnx.shapes.node_inference import ConflictError, Fact, NodeInference
from opscope.formats.onnx.shapes.symbols import Symbols
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.types import UNKNOWN, Dim, ValueType, common_type, fill_unknown

_DEEPEST_RETRIED_LOOP = 4
"""A loop's body may be walked several times, so the cost multiplies with nesting."""


def infer_types(model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None) -> Types:
    walk = _Walk(model)
    for value in [*fixed, *(value for value in model.graph.inputs if value not in fixed)]:
        walk.start_from(value, fixed.get(value, value.type))
    walk.fixed = {value: walk.facts[value] for value in fixed}
    walk.graph(model.graph, only)
    return walk.result()


class _Walk:
    def __init__(self, model: Model) -> None:
        self.model = model
        imported = {opset.domain: opset.version for f in model.functions for opset in f.origin.opset_import}
        self.nodes = NodeInference(imported | model.opsets)
        self.symbols = Symbols()
        self.facts: dict[Value, Fact] = {}
        self.fixed: dict[Value, Fact] = {}
        self.conflicts: dict[Node, str] = {}
        self.taken: dict[Node, Graph] = {}
        self.trips: dict[Node, Dim] = {}
        self.input_sizes: dict[str, Dim] = {}
        """What each of the inputs' declared symbols stands for."""
        self.instances: list[tuple[Graph, Graph]] = []
        self.loop_depth = 0
        self.stale = False
        """Whether a given type overrules a declared size, so that no declared size can be trusted."""

    def start_from(self, value: Value, given: ValueType) -> None:
        hidden = _map_dims(given, self.symbols.hide)
        sizes = zip(value.type.shape or (), given.shape or ())
        self.stale |= any(isinstance(declared, int) and declared != size for declared, size in sizes)
        self.facts[value] = self.nodes.fact(hidden)
        for declared, size in zip(value.type.shape or (), hidden.shape or ()):
            if isinstance(declared, str):
                self.input_sizes.setdefault(declared, size)

    def graph(self, graph: Graph, only: Container[Node] | None = None) -> None:
        for node in graph.nodes:
            if node.category == "constant" or (only is not None and node not in only):
                continue  # constants are read on first use
            self.conflicts.pop(node, None)
            try:
                results = self._results(node)
            except ConflictError as conflict:
                self.conflicts[node] = self.symbols.reveal_text(str(conflict))
                results = []
            for position, value in enumerate(node.outputs):
                if value is not None:
                    found = results[position] if position < len(results) else self.nodes.fact(UNKNOWN)
                    self.facts[value] = self._with_declared(value, found)

    def fact(self, value: Value) -> Fact:
        if value in self.fixed:
            return self.fixed[value]
        if value not in self.facts:
            literal = value.graph.dialect.literal(value)
            self.facts[value] = (
                self.nodes.constant(literal) if literal else self.nodes.fact(self._declared(value))
            )
        return self.facts[value]

    def result(self) -> Types:
        for graph in self.model.graph.walk():
            for value in graph.values():
                if value.weight is None:
                    self.facts[value] = self.fact(value)
        revealed: dict[ValueType, ValueType] = {}
        inferred = {}
        for value, fact in self.facts.items():
            if fact.type not in revealed:
                revealed[fact.type] = _map_dims(fact.type, self.symbols.reveal)
            inferred[value] = revealed[fact.type]
        # A name that the file gives to an output's size says more than "unknown".
        inferred |= {
            value: fill_unknown(inferred.get(value, UNKNOWN), value.type)
            for value in self.model.graph.outputs
        }
        self._share_with_functions(inferred)
        trips = {node: self.symbols.reveal(count) for node, count in self.trips.items()}
        return Types(inferred, trips, self.taken, list(self.conflicts.items()))

    def _share_with_functions(self, inferred: dict[Value, ValueType]) -> None:
        """A function's own body shows what all its calls agree on."""
        for function, instance in self.instances:
            for shared_graph, own_graph in zip(function.walk(), instance.walk()):
                own_values = {value.name: value for value in own_graph.values()}
                for shared in shared_graph.values():
                    own = inferred.get(own_values.get(shared.name, shared), UNKNOWN)
                    inferred[shared] = common_type(inferred.get(shared, own), own)

    def _results(self, node: Node) -> list[Fact]:
        if node.callee is not None:
            return self._call(node, node.callee)
        if not node.subgraphs:
            return self.nodes.results(node, [self.fact(value) if value else None for value in node.inputs])
        if (iteration := iteration_of(node)) is not None:
            return self._iterate(node, iteration)
        for inner in node.subgraphs:
            self.graph(inner)
        if node.op == "If" and len(node.subgraphs) == 2:
            return self._branch(node)
        return self.nodes.results(node, [self.fact(value) if value else None for value in node.inputs])

    def _call(self, node: Node, function: Graph) -> list[Fact]:
        body = node.graph.dialect.instance(node)
        if body is None:
            return []
        for position, formal in enumerate(body.inputs):
            if (actual := operand(node, position)) is not None:
                self.facts[formal] = self.fact(actual)
        self.graph(body)
        self.instances.append((function, body))
        return [self.fact(value) for value in body.outputs]

    def _branch(self, node: Node) -> list[Fact]:
        self.taken.pop(node, None)
        condition = operand(node, 0)
        taken = self.nodes.content(self.fact(condition)) if condition else None
        for branch in node.subgraphs:
            if isinstance(taken, int) and branch.name == ("then_branch" if taken else "else_branch"):
                self.taken[node] = branch
                # The other branch never runs, and need not make sense for these shapes.
                skipped = {inner for other in node.subgraphs if other is not branch for inner in other.walk()}
                self.conflicts = {at: why for at, why in self.conflicts.items() if at.graph not in skipped}
                return [self.fact(value) for value in branch.outputs]
        pairs = zip(*(branch.outputs for branch in node.subgraphs))
        return [self.nodes.fact(common_type(self.fact(a).type, self.fact(b).type)) for a, b in pairs]

    def _iterate(self, node: Node, iteration: Iteration) -> list[Fact]:
        trips = self.trips[node] = self._enter_body(node, iteration)
        carried = [self.fact(item.initial).type if item.initial else UNKNOWN for item in iteration.carried]
        if self.loop_depth >= _DEEPEST_RETRIED_LOOP:
            carried = [replace(held, shape=None) for held in carried]
        self.loop_depth += 1
        while True:  # each further pass knows less than the one before, so this ends
            for item, held in zip(iteration.carried, carried):
                self.facts[item.before] = self.nodes.fact(_fill_dtype(held, item.before.type))
            self.graph(iteration.body)
            stable = [
                common_type(held, self.fact(item.after).type)
                for item, held in zip(iteration.carried, carried)
            ]
            if stable == carried:
                break
            carried = stable
        self.loop_depth -= 1
        finals = [
            _fill_dtype(held, self.fact(item.after).type) for item, held in zip(iteration.carried, carried)
        ]
        varying = {dim for item in iteration.carried for dim in self.fact(item.before).type.shape or ()}
        varying -= {dim for held in carried for dim in held.shape or ()}
        for stacked in iteration.written:
            piece = _map_dims(self.fact(stacked.piece).type, lambda dim: None if dim in varying else dim)
            finals.append(_with_axis(piece, stacked.axis, trips))
        return [self.nodes.fact(held) for held in finals]

    def _enter_body(self, node: Node, iteration: Iteration) -> Dim:
        """Types the body's inputs that are not carried, and returns the number of iterations."""
        trips: Dim = None
        for stacked in iteration.read:
            whole = self.fact(stacked.whole).type if stacked.whole else UNKNOWN
            shape = list(whole.shape or ())
            if -len(shape) <= stacked.axis < len(shape):
                trips = shape.pop(stacked.axis)
                self.facts[stacked.piece] = self.nodes.fact(replace(whole, shape=tuple(shape)))
        if node.op == "Loop":
            for value, dtype in zip(iteration.body.inputs, ("int64", "bool")):
                self.facts[value] = self.nodes.fact(fill_unknown(value.type, ValueType(dtype, ())))
            if (limit := operand(node, 0)) is not None and not may_stop_early(node):
                trips = self.nodes.content(self.fact(limit))
        return None if isinstance(trips, int) and not 0 <= trips < NO_LIMIT else trips

    def _declared(self, value: Value) -> ValueType:
        # Tools invent symbols such as `unk__12` for inner tensors. Only the inputs' mean anything.
        return _map_dims(value.type, lambda dim: self.input_sizes.get(dim) if isinstance(dim, str) else dim)

    def _with_declared(self, value: Value, found: Fact) -> Fact:
        """Completes what was inferred from what the file declares. Inference wins where they differ."""
        if value.type is UNKNOWN or value.producer is None:
            return found
        declared = self._declared(value)
        known = _map_dims(found.type, lambda dim: dim if self.symbols.reveal(dim) is not None else None)
        if self.stale:
            declared = replace(
                declared, shape=None if declared.shape is None else (None,) * len(declared.shape)
            )
        if _contradicts(known, declared):
            result = _map_dims(known, self.symbols.reveal)
            self.conflicts[value.producer] = (
                f"'{value.name}' is declared {value.type} but works out as {result}"
            )
            return found
        completed = fill_unknown(known, declared)
        return (
            found
            if completed == known
            else self.nodes.fact(fill_unknown(completed, found.type), found.record)
        )


def _map_dims(held: ValueType, change: Callable[[Dim], Dim]) -> ValueType:
    if held.shape is None and not held.parts:
        return held
    shape = None if held.shape is None else tuple(map(change, held.shape))
    return ValueType(held.dtype, shape, held.kind, tuple(_map_dims(part, change) for part in held.parts))


def _fill_dtype(first: ValueType, second: ValueType) -> ValueType:
    return fill_unknown(first, replace(second, shape=None))


def _with_axis(piece: ValueType, axis: int, size: Dim) -> ValueType:
    if piece.shape is None:
        return piece
    at = axis if axis >= 0 else axis + len(piece.shape) + 1
    return replace(piece, shape=(*piece.shape[:at], size, *piece.shape[at:]))


def _contradicts(first: ValueType, second: ValueType) -> bool:
    if first.dtype and second.dtype and first.dtype != second.dtype:
        return True
    if first.shape is None or second.shape is None:
        return False
    sizes = zip(first.shape, second.shape)
    return len(first.shape) != len(second.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes
    )
