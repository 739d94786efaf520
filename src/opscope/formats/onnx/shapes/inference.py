"""Types for a whole model: walks the graphs and infers each node's outputs in turn.

We walk, and not the inference library, so that a node that it rejects costs only that node's shapes,
each call of a function gets its own, and a size that grows in a loop is not taken from the first pass.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from opscope.formats.onnx.operators.control_flow import NO_LIMIT, Iteration, iteration_of, may_stop_early
from opscope.formats.onnx.operators.operands import operand
from opscope.formats.onnx.shapes.node_inference import ConflictError, InferredValue, NodeInference
from opscope.formats.onnx.shapes.rule_gaps import sizes_contradict
from opscope.formats.onnx.shapes.symbols import SymbolAliases
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.types import UNKNOWN, Dim, ValueType, common_type, fill_unknown

_MAX_LOOP_DEPTH = 4
"""Inside this many loops, a loop's carried values get no shapes.

Finding them may take several passes over the body, so the cost multiplies with nesting.
"""

Overrule = Callable[[Node, ValueType], ValueType | None]
"""Given a node and the type of its first input, returns the type of its first output, or None to infer it."""


def infer_types(
    model: Model,
    fixed: Mapping[Value, ValueType],
    only: Container[Node] | None = None,
    *,
    trusts_file: bool = True,
    overrule: Overrule | None = None,
) -> Types:
    """Infer every value's type. See `Dialect.infer_types`.

    Args:
        trusts_file: Take the sizes that the file declares for computed tensors, where none can be inferred.
        overrule: Is asked first about each node.
    """
    inference = _ModelInference(model, fixed, trusts_file, overrule)
    inference.infer_graph(model.graph, only)
    return inference.collect_types()


class _ModelInference:
    """The state of one run of inference. Until `collect_types`, all symbols in it are aliases."""

    def __init__(
        self, model: Model, fixed: Mapping[Value, ValueType], trusts_file: bool, overrule: Overrule | None
    ) -> None:
        self._model = model
        self._trusts_file = trusts_file
        self._overrule = overrule
        self._stale: list[Value] = []
        self._node_inference = NodeInference(_all_opsets(model))
        self._aliases = SymbolAliases()
        self._values: dict[Value, InferredValue] = {}
        self._conflicts: dict[Node, str] = {}
        self._taken_branches: dict[Node, Graph] = {}
        self._trip_counts: dict[Node, Dim] = {}
        self._input_symbols: dict[str, Dim] = {}
        """What each of the inputs' declared symbols stands for."""
        self._instances: list[tuple[Graph, Graph]] = []
        """For each call: the function, and the copy of its body that was inferred."""
        self._loop_depth = 0
        self._declared_sizes_are_stale = not trusts_file
        """Whether a declared size has been overruled, so that no other can be trusted."""

        for value, value_type in fixed.items():
            self._set_starting_type(value, value_type)
        for value in model.graph.inputs:
            if value not in fixed:
                self._set_starting_type(value, value.type)
        self._open_input_sizes = {dim for dim in self._input_symbols.values() if isinstance(dim, str)}
        self._fixed = {value: self._values[value] for value in fixed}

    def infer_graph(self, graph: Graph, only: Container[Node] | None = None) -> None:
        """Infer the outputs of a graph's nodes, or of those in `only`, and record their conflicts."""
        for node in graph.nodes:
            if node.category == "constant":
                continue  # constants are read on first use
            if only is not None and node not in only:
                continue
            self._conflicts.pop(node, None)  # from an earlier pass over a loop's body
            try:
                outputs = self._infer_node(node)
            except ConflictError as conflict:
                self._conflicts[node] = self._aliases.restore_in_text(str(conflict))
                outputs = []
            for index, value in enumerate(node.outputs):
                if value is None:
                    continue
                if index < len(outputs):
                    inferred = outputs[index]
                else:
                    inferred = self._node_inference.make_value(UNKNOWN)
                self._values[value] = self._merge_with_declared(value, inferred)

    def collect_types(self) -> Types:
        """The result, with the model's own symbols in place of the aliases."""
        for graph in self._model.graph.walk():
            for value in graph.values():
                if value.weight is None:
                    self._values[value] = self._look_up(value)
        restored: dict[ValueType, ValueType] = {}
        types = {}
        for value, inferred in self._values.items():
            if inferred.type not in restored:
                restored[inferred.type] = _map_dims(inferred.type, self._aliases.restore)
            types[value] = restored[inferred.type]
        # A name that the file gives to an output's size says more than "unknown".
        for value in dict.fromkeys(self._model.graph.outputs):
            declared = value.type if self._trusts_file else _map_dims(value.type, self._only_own_name)
            types[value] = fill_unknown(types.get(value, UNKNOWN), declared)
        self._add_function_types(types)
        trips = {node: self._aliases.restore(count) for node, count in self._trip_counts.items()}
        contents = {}
        for value, inferred in self._values.items():
            if value.producer is not None and not value.is_stored:
                elements = self._node_inference.fixed_contents(inferred)
                if elements is not None:
                    contents[value] = elements
        stale = list(dict.fromkeys(self._stale))
        return Types(types, trips, self._taken_branches, list(self._conflicts.items()), stale, contents)

    def _set_starting_type(self, value: Value, value_type: ValueType) -> None:
        """Type an input or a fixed value, and learn what its declared symbols stand for."""
        aliased = _map_dims(value_type, self._aliases.alias)
        self._values[value] = self._node_inference.make_value(aliased)
        declared_shape = value.type.shape or ()
        for declared, size in zip(declared_shape, value_type.shape or ()):
            if isinstance(declared, int) and declared != size:
                self._declared_sizes_are_stale = True
        for declared, size in zip(declared_shape, aliased.shape or ()):
            if isinstance(declared, str):
                self._input_symbols.setdefault(declared, size)

    def _look_up(self, value: Value) -> InferredValue:
        """What is known of a value so far. If nothing was inferred, that is what the file has."""
        if value in self._fixed:
            return self._fixed[value]
        if value not in self._values:
            literal = value.graph.dialect.literal(value)
            if literal is not None:
                self._values[value] = self._node_inference.make_constant(literal)
            else:
                self._values[value] = self._node_inference.make_value(self._declared_type(value))
        return self._values[value]

    def _type_of(self, value: Value | None) -> ValueType:
        if value is None:
            return UNKNOWN
        return self._look_up(value).type

    def _add_function_types(self, types: dict[Value, ValueType]) -> None:
        """Give the values in each function's own body the types that all its calls agree on."""
        for function, instance in self._instances:
            for function_graph, instance_graph in zip(function.walk(), instance.walk()):
                instance_values = {value.name: value for value in instance_graph.values()}
                for value in function_graph.values():
                    type_in_call = types.get(instance_values.get(value.name, value), UNKNOWN)
                    types[value] = common_type(types.get(value, type_in_call), type_in_call)

    def _infer_node(self, node: Node) -> list[InferredValue]:
        """The node's outputs. There may be fewer than it has, or none, if the rest are unknown."""
        if node.callee is not None:
            return self._infer_call(node, node.callee)
        if node.subgraphs:
            iteration = iteration_of(node)
            if iteration is not None:
                return self._infer_loop(node, iteration)
            for subgraph in node.subgraphs:
                self.infer_graph(subgraph)
            if node.op == "If" and len(node.subgraphs) == 2:
                return self._infer_if(node)
        operands = [self._look_up(value) if value else None for value in node.inputs]
        if self._overrule is not None and operands and operands[0] is not None:
            given = self._overrule(node, _map_dims(operands[0].type, self._aliases.restore))
            if given is not None:
                return [self._node_inference.make_value(_map_dims(given, self._aliases.alias))]
        return self._node_inference.infer_outputs(node, operands)

    def _infer_call(self, node: Node, function: Graph) -> list[InferredValue]:
        body = node.graph.dialect.instance(node)
        if body is None:
            return []
        for parameter, argument in zip(body.inputs, node.inputs):
            if argument is not None:
                self._values[parameter] = self._look_up(argument)
        self.infer_graph(body)
        self._instances.append((function, body))
        return [self._look_up(value) for value in body.outputs]

    def _infer_if(self, node: Node) -> list[InferredValue]:
        """The outputs of the branch that runs, if that is known, or else what both branches agree on."""
        self._taken_branches.pop(node, None)
        taken = self._find_taken_branch(node)
        if taken is not None:
            self._taken_branches[node] = taken
            # The other branch never runs, and need not make sense for these shapes.
            for branch in node.subgraphs:
                if branch is not taken:
                    self._forget_conflicts_in(branch)
            return [self._look_up(value) for value in taken.outputs]
        first_branch, second_branch = node.subgraphs
        outputs = []
        for first, second in zip(first_branch.outputs, second_branch.outputs):
            output_type = common_type(self._type_of(first), self._type_of(second))
            outputs.append(self._node_inference.make_value(output_type))
        return outputs

    def _find_taken_branch(self, node: Node) -> Graph | None:
        condition = operand(node, 0)
        if condition is None:
            return None
        outcome = self._node_inference.single_element(self._look_up(condition))
        if not isinstance(outcome, int):
            return None
        role = "then_branch" if outcome else "else_branch"
        return next((branch for branch in node.subgraphs if branch.name == role), None)

    def _forget_conflicts_in(self, branch: Graph) -> None:
        graphs = set(branch.walk())
        self._conflicts = {
            node: message for node, message in self._conflicts.items() if node.graph not in graphs
        }

    def _infer_loop(self, node: Node, iteration: Iteration) -> list[InferredValue]:
        """The outputs of a Loop or Scan: its carried values, and then its scan outputs."""
        trip_count = self._enter_body(node, iteration)
        self._trip_counts[node] = trip_count
        carried_types = self._infer_body(iteration)

        output_types = []
        # The symbols that the body got for carried sizes that change mean nothing outside it.
        varying_dims: set[Dim] = set()
        for carried, carried_type in zip(iteration.carried, carried_types):
            output_types.append(_fill_dtype(carried_type, self._type_of(carried.body_output)))
            varying_dims.update(self._type_of(carried.body_input).shape or ())
        for carried_type in carried_types:
            varying_dims.difference_update(carried_type.shape or ())

        for scanned in iteration.scan_outputs:
            slice_type = self._type_of(scanned.inner)
            slice_type = _map_dims(slice_type, lambda dim: None if dim in varying_dims else dim)
            output_types.append(_insert_axis(slice_type, scanned.axis, trip_count))
        return [self._node_inference.make_value(output_type) for output_type in output_types]

    def _enter_body(self, node: Node, iteration: Iteration) -> Dim:
        """Type the body's inputs that are not carried. Returns the number of iterations."""
        trip_count: Dim = None
        for scanned in iteration.scan_inputs:
            input_type = self._type_of(scanned.outer)
            shape = list(input_type.shape or ())
            if -len(shape) <= scanned.axis < len(shape):
                trip_count = shape.pop(scanned.axis)
                slice_type = replace(input_type, shape=tuple(shape))
                self._values[scanned.inner] = self._node_inference.make_value(slice_type)
        if node.op == "Loop":
            # The iteration number and the condition are scalars, unless the file says otherwise.
            for value, dtype in zip(iteration.body.inputs, ("int64", "bool")):
                value_type = fill_unknown(value.type, ValueType(dtype, ()))
                self._values[value] = self._node_inference.make_value(value_type)
            max_trip_count = operand(node, 0)
            if max_trip_count is not None and not may_stop_early(node):
                trip_count = self._node_inference.single_element(self._look_up(max_trip_count))
        if isinstance(trip_count, int) and not 0 <= trip_count < NO_LIMIT:
            return None
        return trip_count

    def _infer_body(self, iteration: Iteration) -> list[ValueType]:
        """Infer a loop's body until the carried values' types hold for every iteration. Returns those."""
        carried_types = [self._type_of(carried.initial) for carried in iteration.carried]
        if self._loop_depth >= _MAX_LOOP_DEPTH:
            carried_types = [replace(carried_type, shape=None) for carried_type in carried_types]
        self._loop_depth += 1
        while True:  # each further pass knows less than the one before, so this ends
            for carried, carried_type in zip(iteration.carried, carried_types):
                input_type = _fill_dtype(carried_type, carried.body_input.type)
                self._values[carried.body_input] = self._node_inference.make_value(input_type)
            self.infer_graph(iteration.body)
            next_types = [
                common_type(carried_type, self._type_of(carried.body_output))
                for carried, carried_type in zip(iteration.carried, carried_types)
            ]
            if next_types == carried_types:
                break
            carried_types = next_types
        self._loop_depth -= 1
        return carried_types

    def _declared_type(self, value: Value) -> ValueType:
        """The type that the file declares, with only those symbols that an input has too.

        Tools invent symbols such as `unk__12` for inner tensors, and those mean nothing.
        """
        return _map_dims(value.type, self._resolve_declared_dim)

    def _only_own_name(self, dim: Dim) -> Dim:
        """The size if it is a name that claims nothing, as no input has it."""
        return dim if isinstance(dim, str) and dim not in self._input_symbols else None

    def _resolve_declared_dim(self, dim: Dim) -> Dim:
        if isinstance(dim, str):
            return self._input_symbols.get(dim)
        return dim

    def _drop_unnamed_dim(self, dim: Dim) -> Dim:
        """None for a size that involves one of the library's unnamed symbols, or else the size."""
        if self._aliases.restore(dim) is None:
            return None
        return dim

    def _merge_with_declared(self, value: Value, inferred: InferredValue) -> InferredValue:
        """Complete what was inferred from what the file declares. Inference wins where they differ."""
        if value.type is UNKNOWN or value.producer is None:
            return inferred
        declared_type = self._declared_type(value)
        known_type = _map_dims(inferred.type, self._drop_unnamed_dim)
        sizes = zip(known_type.shape or (), declared_type.shape or ())
        if any(isinstance(size, int) and dim in self._open_input_sizes for dim, size in sizes):
            self._stale.append(value)  # as after a tool has freed the batch, and left the rest
            self._declared_sizes_are_stale = True
        if self._declared_sizes_are_stale and declared_type.shape is not None:
            declared_type = replace(declared_type, shape=(None,) * len(declared_type.shape))
        if _contradicts(known_type, declared_type):
            shown_type = _map_dims(known_type, self._aliases.restore)
            message = f"'{value.name}' is declared {value.type} but works out as {shown_type}"
            self._conflicts[value.producer] = message
            return inferred
        completed_type = fill_unknown(known_type, declared_type)
        if completed_type == known_type:
            return inferred
        return self._node_inference.make_value(fill_unknown(completed_type, inferred.type), inferred.ir_value)


def _all_opsets(model: Model) -> dict[str, int]:
    """The model's opsets, and those that only its functions import."""
    opsets = {}
    for function in model.functions:
        for opset in function.origin.opset_import:
            opsets[opset.domain] = opset.version
    return opsets | model.opsets


def _map_dims(value_type: ValueType, convert: Callable[[Dim], Dim]) -> ValueType:
    """The type with `convert` applied to each size, inside containers too."""
    if value_type.shape is None and not value_type.parts:
        return value_type
    shape = None
    if value_type.shape is not None:
        shape = tuple(map(convert, value_type.shape))
    parts = tuple(_map_dims(part, convert) for part in value_type.parts)
    return ValueType(value_type.dtype, shape, value_type.kind, parts)


def _fill_dtype(value_type: ValueType, fallback: ValueType) -> ValueType:
    """The type with what it leaves unknown, other than its shape, taken from `fallback`."""
    return fill_unknown(value_type, replace(fallback, shape=None))


def _insert_axis(value_type: ValueType, axis: int, size: Dim) -> ValueType:
    shape = value_type.shape
    if shape is None:
        return value_type
    if axis < 0:
        axis += len(shape) + 1
    return replace(value_type, shape=(*shape[:axis], size, *shape[axis:]))


def _contradicts(first: ValueType, second: ValueType) -> bool:
    """Whether two types differ in element type, rank or a numeric size. Symbols contradict nothing."""
    if first.dtype and second.dtype and first.dtype != second.dtype:
        return True
    if first.shape is None or second.shape is None:
        return False
    return sizes_contradict(first.shape, second.shape)
