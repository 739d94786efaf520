"""Finding every node that TensorRT's parser rejects.

The parser stops at the first. So it is given the graph a segment at a time, and the results of each node that
it has rejected become inputs of the segments that follow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from opscope.analysis.cuts import Cut, ValuesWhere, cut_between, sort_nodes
from opscope.analysis.roles import Role, find_roles
from opscope.base.progress import Progress
from opscope.formats.tensorrt.bindings import ParserError
from opscope.graph.model import Flaw, Graph, Model, Node, Types, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import draft_everything, draft_model
from opscope.runtime.tensorrt.parsing import ParserOptions, parse_draft

_FIRST_SEGMENT_LENGTH = 32
"""In nodes. The length doubles after each segment that parses."""
_CONTEXT_NODES = 1000
"""How many nodes back a segment is parsed with, where the shapes are known well enough to cut."""
_INPUT_DTYPES = (
    "bool",
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "float8_e4m3fn",
    "int8",
    "int32",
    "int64",
    "uint8",
)
"""The types that the parser takes for an input."""
_PLACEHOLDER_TYPE = ValueType("float32", (None, None))
"""Stands in for the unknown type of an input."""

_NO_SUCH_OPERATOR = ("operator is not supported", "Plugin not found", "plugin registry", "No importer")
"""Phrases by which the parser says that it lacks an operator."""
_REMEDIES = {
    "Plugin not found": "Export without this operator, or load a plugin for it with `plugins=`.",
    "plugin registry": "This edition lacks it. Write it with fixed sizes, or load a plugin (`plugins=`).",
    "zero point": "Quantize symmetrically, to int8 with zero points of 0.",
    "initializer": "Make the operand a constant of a type that TensorRT has; folding constants may do.",
    "data type": "Use a type that TensorRT has, and do the rest outside the engine.",
    "operator is not supported": "Use other operators, run it outside the engine, or write a plugin.",
}
"""By a phrase in the parser's message. The first that fits is taken."""
_INTEGER_OPERATORS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def find_rejections(model: Model, types: Types, options: ParserOptions, progress: Progress) -> list[Flaw]:
    """An error for each rejected node, input or output, and a warning if some nodes went unchecked."""
    progress("Parsing with TensorRT", 0, 1)
    whole_model_errors = parse_draft(draft_everything(model), options).errors
    if not whole_model_errors:
        return []

    scanner = _SegmentScanner(model, types, options, progress)
    flaws = [*_unsupported_inputs_and_outputs(model), *scanner.scan(model.graph)]
    if scanner.unchecked:
        message = f"with unknown types, only operators could be checked ({len(scanner.unchecked):,} in all)"
        remedy = "Check again once the errors before are mended."
        flaws.append(Flaw("warning", "unchecked", scanner.unchecked[0], message, remedy))
    if not any(flaw.severity == "error" for flaw in flaws):
        # No segment fails by itself, so report what the parser said of the whole.
        nodes_by_name = {node.name: node for graph in model.graphs() for node in graph.nodes if node.name}
        flaws += [_rejection(nodes_by_name.get(error.node), error.message) for error in whole_model_errors]
    return flaws


def supported_partitions(graph: Graph, flaws: Sequence[Flaw]) -> list[list[Node]]:
    """The runs of nodes between the rejected ones, as the parser divides a graph."""
    rejected = {flaw.node for flaw in flaws if flaw.kind == "rejected"}

    def has_rejection(node: Node) -> bool:
        if node in rejected:
            return True
        return any(has_rejection(inner) for body in _bodies(node) for inner in body.nodes)

    runs = groupby(_without_constants(graph), has_rejection)
    return [list(nodes) for is_rejected, nodes in runs if not is_rejected]


def _without_constants(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.category != "constant"]


def _bodies(node: Node) -> list[Graph]:
    """The node's subgraphs, and the body of the function that it calls."""
    bodies = list(node.subgraphs)
    if node.callee:
        instance = node.graph.dialect.instance(node)
        if instance:
            bodies.append(instance)
    return bodies


class _SegmentScanner:
    """Gives the parser one run of nodes after another, and goes on past each node that it rejects."""

    def __init__(self, model: Model, types: Types, options: ParserOptions, progress: Progress) -> None:
        self._model = model
        self._types = types
        self._options = options
        self._progress = progress
        self._roles = find_roles(model.graph)
        self._excluded: set[Node] = set()
        """The nodes that no later segment includes: the rejected ones, and those that cannot be parsed."""
        self._never_cut: set[Value] = set()
        """The tensors that the parser refuses as inputs, such as floats that come to set a size."""
        self._operator_errors: dict[tuple[str, str], str | None] = {}
        """By domain and operator, the parser's message that it has no such operator, or None if it has."""
        self.unchecked: list[Node] = []
        """The nodes of which no more than the operator could be checked."""

    def scan(self, graph: Graph) -> Iterator[Flaw]:
        """A flaw for each rejected node in the graph, or in the graphs inside its nodes."""
        nodes = _without_constants(graph)
        start = 0
        length = _FIRST_SEGMENT_LENGTH
        while start < len(nodes):
            self._progress("Parsing with TensorRT", start, len(nodes))
            if not self._can_parse(nodes[start]):
                yield from self._check_operator_only(nodes[start])
                start += 1
                continue

            segment = list(takewhile(self._can_parse, nodes[start : start + length]))
            cut = self._cut_with_context(segment)
            errors = self._parse(cut, {value: self._types.of(value) for value in cut.inputs})
            if not errors:
                start += len(segment)
                length *= 2
                continue

            made_up = _made_up_input(cut, errors[0])
            if made_up is not None and made_up.producer not in self._excluded:
                self._never_cut.add(made_up)
                continue

            rejected = _node_of_error(cut, errors[0])
            if rejected is None or rejected not in segment:
                # The error is about a weight or an input. Halve the segment until one node is left.
                if len(segment) > 1:
                    length = len(segment) // 2
                    continue
                rejected = segment[0]
            if made_up is None:
                yield from self._reject(rejected, errors[0].message)
            else:
                yield from self._check_operator_only(rejected)
            start += segment.index(rejected) + 1
            length = _FIRST_SEGMENT_LENGTH

    def _reject(self, node: Node, message: str) -> list[Flaw]:
        """Exclude a rejected node. Returns the flaws inside its graphs, or its own if those have none."""
        inner_flaws = [flaw for body in _bodies(node) for flaw in self.scan(body)]
        self._excluded.add(node)
        return inner_flaws or [_rejection(node, message)]

    def _can_parse(self, node: Node) -> bool:
        """Whether each operand that has to be an input of the node's segment can be one."""
        for value in node.reads():
            is_graph_input = value.producer is None and not value.weight
            if (is_graph_input or value.producer in self._excluded) and not self._can_be_input(value):
                return False
        return True

    def _can_be_input(self, value: Value) -> bool:
        if value.producer is not None and self._roles.get(value.producer) is Role.CONSTANT:
            return False  # as an input it would be refused where a constant is fine
        value_type = self._types.of(value)
        is_tensor_of_known_rank = value_type.kind == "tensor" and value_type.shape is not None
        return is_tensor_of_known_rank and value_type.dtype in _INPUT_DTYPES

    def _check_operator_only(self, node: Node) -> Iterator[Flaw]:
        """Exclude a node that cannot be parsed as it is, and reject it if the parser lacks its operator."""
        self._excluded.add(node)
        operator = (node.domain, node.op)
        if operator not in self._operator_errors and not node.subgraphs:
            self._operator_errors[operator] = self._find_operator_error(node)
        message = self._operator_errors.get(operator)
        if message:
            yield _rejection(node, message)
        else:
            self.unchecked.append(node)

    def _find_operator_error(self, node: Node) -> str | None:
        """Parse the node alone. Its input types are made up, so only "there is no such operator" counts."""
        computed = [value for value in node.reads() if not value.is_stored]
        operands = cut_between(computed, node.reads())
        cut = replace(operands, nodes=[*operands.nodes, node], outputs=[])
        for error in self._parse(cut, dict.fromkeys(cut.inputs, _PLACEHOLDER_TYPE)):
            if error.op in ("", node.op) and any(phrase in error.message for phrase in _NO_SUCH_OPERATOR):
                return error.message
        return None

    def _cut_with_context(self, segment: list[Node]) -> Cut:
        """The segment with the nodes that compute its operands, back to values that become inputs."""
        stops = ValuesWhere(partial(self._becomes_input, segment[0]))
        context = cut_between(stops, [value for node in segment for value in node.reads()])
        nodes = sort_nodes({*segment, *context.nodes})
        return Cut(nodes, inputs=context.inputs, outputs=[], weights=context.weights)

    def _becomes_input(self, first_node: Node, value: Value) -> bool:
        """Whether a node's result is made an input of the segment that starts with `first_node`."""
        producer = value.producer
        if producer is None:
            return False
        if producer in self._excluded:
            return True
        if value in self._never_cut:
            return False
        if producer.graph is first_node.graph and producer.position >= first_node.position - _CONTEXT_NODES:
            return False
        # Further back, cut only at an ordinary activation, which the parser takes as an input just the same.
        value_type = self._types.of(value)
        if not value_type.shape or None in value_type.shape:
            return False
        return value_type.dtype in ("float16", "float32") and self._roles.get(producer) is Role.COMPUTE

    def _parse(self, cut: Cut, input_types: dict[Value, ValueType]) -> list[ParserError]:
        """The parser's errors for a cut. Each node is named `#` and its index, for `_node_of_error`."""
        types = input_types | {value: value.type for value in cut.weights}
        draft = draft_model(self._model, cut, types, keep_value_info=False)
        for index, node in enumerate(draft.proto.graph.node):
            node.name = f"#{index}"
        return parse_draft(draft, self._options).errors


def _made_up_input(cut: Cut, error: ParserError) -> Value | None:
    """The tensor that an error is about, if that is an input only of the cut, and not of the model."""
    named = (value for value in cut.inputs if f"Network input {value.name} " in error.message)
    return next((value for value in named if value.producer is not None), None)


def _node_of_error(cut: Cut, error: ParserError) -> Node | None:
    """The node of the cut that an error is about. None if it is about something else."""
    name = error.outermost_node or error.node
    if not name:
        index = error.index  # TensorRT 8.6 tells no name
    elif name.startswith("#") and name[1:].isdecimal():
        index = int(name[1:])
    else:
        return None
    if 0 <= index < len(cut.nodes):
        return cut.nodes[index]
    return None


def _unsupported_inputs_and_outputs(model: Model) -> Iterator[Flaw]:
    for role, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for value in values:
            value_type = value.type
            is_supported = value_type.kind == "tensor" and value_type.dtype in (*_INPUT_DTYPES, "int4")
            if value_type.name is not None and not is_supported:
                node = value.producer or next(iter(value.consumers), None)
                message = f"TensorRT has no {role} of type {value_type.name}, as '{value.name}' is"
                yield Flaw("error", "rejected", node, message, _REMEDIES["data type"])


def _rejection(node: Node | None, parser_message: str) -> Flaw:
    """The flaw for one of the parser's errors. Without a node it is about the whole model."""
    if node is None:
        message = f"TensorRT rejects the model: {parser_message}"
    elif parser_message.startswith("the op"):  # "the operator is not supported"
        message = f"TensorRT has no {node.op}"
    elif parser_message.startswith("Plugin"):
        message = f"TensorRT has no {node.op}, nor a plugin of that name"
    else:
        message = f"TensorRT rejects it: {parser_message}"
        if "initializer" in parser_message:
            message += _unsupported_initializers_text(node)
    flags = ("--fold-constants",) if node is not None and _has_foldable_operand(node) else ()
    return Flaw("error", "rejected", node, message, _choose_remedy(node, parser_message), flags)


def _has_foldable_operand(node: Node) -> bool:
    """Whether an operand is computed from constants alone. The parser often needs such a one stored."""
    for value in node.reads():
        cut = cut_between((), [value])
        if (
            not value.is_stored
            and not cut.inputs
            and all(other.category != "quantization" for other in cut.nodes)
        ):
            return True
    return False


def _unsupported_initializers_text(node: Node) -> str:
    """The name and type of each stored operand of a type that TensorRT lacks, each after a space."""
    text = ""
    for value in node.reads():
        literal = node.graph.dialect.literal(value)
        if literal is not None and literal.dtype not in _INPUT_DTYPES:
            text += f" '{literal.name}' of type {literal.dtype}"
    return text


def _choose_remedy(node: Node | None, parser_message: str) -> str:
    if node is not None and node.op in _INTEGER_OPERATORS:
        return "Quantize in the QDQ form, symmetrically, to int8."
    for phrase, remedy in _REMEDIES.items():
        if phrase in parser_message:
            return remedy
    return "Change the node so that this holds. `opscope extract --nodes` cuts it out for a report."
