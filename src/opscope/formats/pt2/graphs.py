"""An exported program's graphs as neutral ones, with the nodes that `torch.export.load` would make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opscope.formats.graph_builder import DescribedDialect, Description, fixed_product, window_labels
from opscope.formats.op_categories import guess_category
from opscope.formats.pt2.tensors import DTYPES, size_of, type_of
from opscope.formats.python_origins import parse_python_trace, relative_names
from opscope.graph.categories import Category
from opscope.graph.model import AttributeValue, Graph, Node, Value
from opscope.graph.types import UNKNOWN, ValueType

_CATEGORIES: dict[str, Category] = {
    **dict.fromkeys(("addmm", "baddbmm", "bmm", "mm"), "layer"),
    **dict.fromkeys(("hardswish", "hardsigmoid", "hardtanh", "glu", "mish"), "activation"),
    **dict.fromkeys(
        ("alias", "cat", "chunk", "clone", "contiguous", "detach", "t", "unbind", "unflatten", "view"),
        "layout",
    ),
    **dict.fromkeys(("eq", "ge", "gt", "le", "lt", "ne"), "logic"),
    **dict.fromkeys(("index", "select"), "indexing"),
    **dict.fromkeys(("sym_numel", "sym_size"), "shape"),
    **dict.fromkeys(("_to_copy", "to"), "conversion"),
}
"""Those that their names do not tell."""
_SCALAR_TYPES = {"sym_int_values": "int64", "sym_float_values": "float64", "sym_bool_values": "bool"}


class Pt2Dialect(DescribedDialect):
    """Knows that `cond` runs one branch."""

    def is_branch(self, node: Node) -> bool:
        return node.op == "cond"


class GraphReader:
    """Fills one graph."""

    def __init__(self, dialect: Pt2Dialect, graph: Graph, stored: Any) -> None:
        self._dialect = dialect
        self._graph = graph
        self._stored = stored
        self.values: dict[str, Value] = {}

    def new_value(self, name: str, producer: Node | None = None) -> Value:
        """Define a value, with the type that the graph states for it."""
        value_type = UNKNOWN
        if name in self._stored["tensor_values"]:
            value_type = type_of(self._stored["tensor_values"][name])
        for table, dtype in _SCALAR_TYPES.items():
            if name in self._stored.get(table, ()):
                value_type = ValueType(dtype, ())
        self.values[name] = Value(name, self._graph, producer, value_type)
        return self.values[name]

    def read_nodes(self) -> None:
        """Add all nodes. The inputs must be defined."""
        for stored in self._stored["nodes"]:
            self._add_node(stored)

    def operands(self, argument: Any) -> list[Value]:
        """The values that an argument names."""
        return [self.values[name] for name in names_in(argument)]

    def _add_node(self, stored: Any) -> None:
        op = (
            str(stored["target"])
            .removeprefix("torch.ops.")
            .removeprefix("higher_order.")
            .removeprefix("_operator.")
        )
        inputs, roles, bodies = [], [], []
        attributes: dict[str, AttributeValue] = {}
        for position, named in enumerate(stored["inputs"]):
            argument, role = named["arg"], str(named["name"])
            operands = self.operands(argument)
            inputs += operands
            roles += [role] * len(operands)
            if "as_graph" in argument:
                bodies.append(argument["as_graph"])
            elif "as_none" not in argument and (not operands or "as_sym_ints" in argument):
                attributes[role or f"argument {position}"] = _attribute(argument)
        metadata = stored.get("metadata") or {}
        labels = window_labels(attributes.get("kernel_size"), attributes.get("stride"))
        description = Description(
            attributes,
            " ".join(labels),
            source=parse_python_trace(str(metadata.get("stack_trace", ""))),
            scope=_scope(metadata.get("nn_module_stack")),
            input_roles=roles,
        )
        base = op.split(".")[1] if op.count(".") > 1 else op
        category = _CATEGORIES.get(base.rstrip("_")) or guess_category(base)
        if bodies:
            category = "control"
        results = [name for argument in stored["outputs"] for name in names_in(argument)]
        name = str(stored.get("name") or next(iter(results), ""))
        node = self._dialect.add_node(self._graph, name, op, category, description)
        node.inputs = inputs
        description.macs_per_element = _macs_per_element(base, inputs)
        for body in bodies:
            self._add_body(node, body, inputs[1:] if op == "cond" else None)
        self._add_results(node, stored, results, description)

    def _add_results(self, node: Node, stored: Any, results: list[str], description: Description) -> None:
        """Several results are one tuple in torch.fx, from which a `getitem` takes each."""
        outputs = stored["outputs"]
        is_tuple = len(outputs) > 1 or any("as_tensors" in argument for argument in outputs)
        if node.subgraphs and outputs and not stored.get("is_hop_single_tensor_return"):
            is_tuple = True
        if not is_tuple:
            node.outputs = [self.new_value(name, node) for name in results]
            return
        whole = Value(node.name, self._graph, node)
        node.outputs = [whole]
        for index, name in enumerate(results):
            own = Description(
                {"index": index}, f"[{index}]", source=description.source, scope=description.scope
            )
            item = self._dialect.add_node(self._graph, name, "getitem", "container", own)
            item.inputs, item.outputs = [whole], [self.new_value(name, item)]
        whole.type = ValueType(kind="tuple", parts=tuple(self.values[name].type for name in results))

    def _add_body(self, node: Node, body: Any, operands: Sequence[Value] | None) -> None:
        """A branch reads the operands themselves. Any other body has inputs of its own."""
        graph = self._dialect.add_subgraph(node, str(body["name"]))
        reader = GraphReader(self._dialect, graph, body["graph"])
        names = [name for argument in body["graph"]["inputs"] for name in names_in(argument)]
        if operands is not None and len(operands) == len(names):
            reader.values.update(zip(names, operands))
        else:
            graph.inputs = [reader.new_value(name) for name in names]
        reader.read_nodes()
        graph.outputs = [
            value for argument in body["graph"]["outputs"] for value in reader.operands(argument)
        ]


def names_in(argument: Any) -> Iterator[str]:
    """The names of the tensors and symbolic numbers in an argument, at any depth."""
    if isinstance(argument, list):
        for item in argument:
            yield from names_in(item)
    elif isinstance(argument, Mapping) and "as_graph" not in argument:
        for key, item in argument.items():
            if key in ("name", "as_name") and isinstance(item, str):
                yield item
            else:
                yield from names_in(item)


def _attribute(argument: Any) -> AttributeValue:
    ((kind, content),) = argument.items()
    if kind == "as_scalar_type":
        return DTYPES.get(content, str(content))
    if kind == "as_expr":
        return size_of(argument)
    if isinstance(content, list):
        return [_attribute(item if isinstance(item, dict) else {"": item}) for item in content]
    if kind == "as_device":
        return str(content["type"])
    if isinstance(content, dict):
        return _attribute(content) if len(content) == 1 else str(content)
    return content if isinstance(content, int | float | str) else None


def _scope(stack: str | None) -> tuple[str, ...] | None:
    """From `KEY,PATH,CLASS` for each module, with semicolons between them."""
    if not stack or "_empty_nn_module_stack" in stack:
        return None
    return relative_names([entry.split(",")[1] for entry in stack.split(";") if entry.count(",") >= 2])


def _macs_per_element(base: str, inputs: Sequence[Value]) -> int | None:
    """The length of each dot product."""
    shapes = [value.type.shape or () for value in inputs]
    if len(shapes) < 2:
        return None
    if base in ("conv1d", "conv2d", "conv3d"):
        sizes = shapes[1][1:]
    elif base in ("linear", "addmm", "baddbmm"):
        sizes = shapes[1][-1:]
    elif base in ("bmm", "matmul", "mm"):
        sizes = shapes[0][-1:]
    else:
        return None
    return fixed_product(sizes)
