"""Every node that TensorRT's parser rejects.

The parser stops at the first. So it is given the graph a stretch at a time, and the results of each node that
it has rejected become inputs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from opscope.analysis.cuts import Cut, ValuesWhere, cut_between, in_order
from opscope.analysis.roles import Role, find_roles
from opscope.base.progress import Progress
from opscope.formats.tensorrt.bindings import ParserError
from opscope.graph.model import Flaw, Graph, Model, Node, Types, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import draft_model
from opscope.runtime.tensorrt.parsing import ParserOptions, parse_draft, whole_draft

_FIRST_STRETCH = 32
_CONTEXT = 1000
"""How many nodes back a stretch is parsed with, where the shapes are known well enough to cut."""
_INPUT_TYPES = (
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
_NO_SUCH_OPERATOR = ("operator is not supported", "Plugin not found", "plugin registry", "No importer")
_REMEDIES = {
    "Plugin not found": "Export without this operator, or load a plugin for it with `plugins=`.",
    "plugin registry": "This edition lacks it. Write it with fixed sizes, or load a plugin (`plugins=`).",
    "zero point": "Quantize symmetrically, to int8 with zero points of 0.",
    "initializer": "Make the operand a constant of a type that TensorRT has; folding constants may do.",
    "data type": "Use a type that TensorRT has, and do the rest outside the engine.",
    "operator is not supported": "Use other operators, run it outside the engine, or write a plugin.",
}
_INTEGER_OPERATORS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def rejections(model: Model, types: Types, options: ParserOptions, progress: Progress) -> list[Flaw]:
    progress("Parsing with TensorRT", 0, 1)
    errors = parse_draft(whole_draft(model), options).errors
    if not errors:
        return []
    scan = _Scan(model, types, options, progress)
    flaws = [*_unsupported_ends(model), *scan.graph(model.graph)]
    if scan.unchecked:
        message = f"with unknown types, only operators could be checked ({len(scan.unchecked):,} in all)"
        flaws.append(
            Flaw(
                "warning",
                "unchecked",
                scan.unchecked[0],
                message,
                "Check again once the errors before are mended.",
            )
        )
    if not any(flaw.severity == "error" for flaw in flaws):  # it takes the whole model to show
        named = {node.name: node for graph in model.graphs() for node in graph.nodes if node.name}
        flaws += [_flaw(named.get(error.node), error.message) for error in errors]
    return flaws


def partitions(graph: Graph, flaws: Sequence[Flaw]) -> list[list[Node]]:
    """The runs of nodes between the rejected ones, as the parser divides a graph."""
    rejected = {flaw.node for flaw in flaws if flaw.kind == "rejected"}

    def is_rejected(node: Node) -> bool:
        return node in rejected or any(is_rejected(inner) for body in _bodies(node) for inner in body.nodes)

    computing = (node for node in graph.nodes if node.category != "constant")
    return [list(run) for is_out, run in groupby(computing, is_rejected) if not is_out]


def _bodies(node: Node) -> list[Graph]:
    called = node.graph.dialect.instance(node) if node.callee else None
    return [*node.subgraphs, called] if called else list(node.subgraphs)


class _Scan:
    def __init__(self, model: Model, types: Types, options: ParserOptions, progress: Progress) -> None:
        self._model, self._types, self._options, self._progress = model, types, options, progress
        self._roles = find_roles(model.graph)
        self._out: set[Node] = set()
        """Rejected, or fed by a rejected node with something of unknown type."""
        self._operators: dict[tuple[str, str], str | None] = {}
        self.unchecked: list[Node] = []

    def graph(self, graph: Graph) -> Iterator[Flaw]:
        nodes = [node for node in graph.nodes if node.category != "constant"]
        start, length = 0, _FIRST_STRETCH
        while start < len(nodes):
            self._progress("Parsing with TensorRT", start, len(nodes))
            if self._is_cut_off(node := nodes[start]):
                yield from self._by_operator(node)
                start += 1
                continue
            stretch = nodes[start : start + length]
            stretch = stretch[
                : next((at for at, node in enumerate(stretch) if self._is_cut_off(node)), len(stretch))
            ]
            cut = self._cut(stretch)
            errors = self._parse(cut, {value: self._types.of(value) for value in cut.inputs})
            culprit = _culprit(cut, errors[0]) if errors else None
            if not errors:
                start, length = start + len(stretch), 2 * length
            elif culprit in stretch or len(stretch) == 1:
                node = culprit if culprit is not None and culprit in stretch else stretch[0]
                yield from self._reject(node, errors[0].message)
                start, length = start + stretch.index(node) + 1, _FIRST_STRETCH
            else:  # about a weight or an input
                length = len(stretch) // 2

    def _reject(self, node: Node, message: str) -> Iterator[Flaw]:
        inside = [flaw for graph in _bodies(node) for flaw in self.graph(graph)]
        self._out.add(node)
        yield from inside or [_flaw(node, message)]

    def _is_usable(self, value: Value) -> bool:
        held = self._types.of(value)
        if value.producer is not None and self._roles.get(value.producer) is Role.CONSTANT:
            return False  # as an input it would be refused where a constant is fine
        return held.kind == "tensor" and held.dtype in _INPUT_TYPES and held.shape is not None

    def _is_cut_off(self, node: Node) -> bool:
        given = (v for v in node.reads() if v.producer in self._out or (v.producer is None and not v.weight))
        return not all(map(self._is_usable, given))

    def _by_operator(self, node: Node) -> Iterator[Flaw]:
        """With made-up types, only the answer that there is no such operator counts."""
        self._out.add(node)
        key = (node.domain, node.op)
        if key not in self._operators and not node.subgraphs:
            cut = cut_between([value for value in node.reads() if not value.is_stored], node.reads())
            cut = replace(cut, nodes=[*cut.nodes, node], outputs=[])
            errors = self._parse(cut, dict.fromkeys(cut.inputs, ValueType("float32", (None, None))))
            told = (error.message for error in errors if error.op in ("", node.op))
            self._operators[key] = next(
                (m for m in told if any(sign in m for sign in _NO_SUCH_OPERATOR)),
                None,
            )
        if message := self._operators.get(key):
            yield _flaw(node, message)
        else:
            self.unchecked.append(node)

    def _cut(self, stretch: list[Node]) -> Cut:
        stops = ValuesWhere(partial(self._is_stop, stretch[0]))
        below = cut_between(stops, [value for node in stretch for value in node.reads()])
        return Cut(in_order({*stretch, *below.nodes}), below.inputs, [], below.weights)

    def _is_stop(self, first: Node, value: Value) -> bool:
        """Whether it is an input for the stretch that starts with `first`."""
        maker = value.producer
        if maker is None or maker in self._out:
            return maker is not None
        is_far = maker.graph is not first.graph or maker.position < first.position - _CONTEXT
        held = self._types.of(value)
        is_plain = held.dtype in ("float16", "float32") and None not in (held.shape or [None])
        return is_far and is_plain and self._roles.get(maker) is Role.COMPUTE

    def _parse(self, cut: Cut, types: dict[Value, ValueType]) -> list[ParserError]:
        draft = draft_model(self._model, cut, types | {value: value.type for value in cut.weights}, False)
        for place, node in enumerate(draft.proto.graph.node):
            node.name = f"#{place}"
        return parse_draft(draft, self._options).errors


def _culprit(cut: Cut, error: ParserError) -> Node | None:
    name = error.holder or error.node
    place = int(name[1:]) if name[:1] == "#" and name[1:].isdecimal() else -1 if name else error.index
    return cut.nodes[place] if 0 <= place < len(cut.nodes) else None


def _unsupported_ends(model: Model) -> Iterator[Flaw]:
    for role, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for value in values:
            held = value.type
            if held.name is not None and (held.kind != "tensor" or held.dtype not in (*_INPUT_TYPES, "int4")):
                node = value.producer or next(iter(value.consumers), None)
                yield Flaw(
                    "error",
                    "rejected",
                    node,
                    f"TensorRT has no {role} of type {held.name}, as '{value.name}' is",
                    _REMEDIES["data type"],
                )


def _flaw(node: Node | None, message: str) -> Flaw:
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in message), None)
    if node is not None and node.op in _INTEGER_OPERATORS:
        remedy = "Quantize in the QDQ form, symmetrically, to int8."
    stored = (
        filter(None, map(node.graph.dialect.literal, node.reads()))
        if node and "initializer" in message
        else ()
    )
    message += "".join(
        f" '{held.name}' of type {held.dtype}" for held in stored if held.dtype not in _INPUT_TYPES
    )
    fallback = "Change the node so that this holds. `opscope extract --nodes` cuts it out for a report."
    if node is not None and message.startswith(("the op", "Plugin")):
        message = f"TensorRT has no {node.op}" + ", nor a plugin of that name" * message.startswith("Plugin")
    else:
        message = f"TensorRT rejects {'it' if node else 'the model'}: {message}"
    return Flaw("error", "rejected", node, message, remedy or fallback)
