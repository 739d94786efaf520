"""The read-only `Model`, `Graph`, `Node` and `Value` that users walk.

They wrap the classes of `model.py`, which readers fill in and which may change between releases.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from opscope.graph import model as internal
from opscope.graph.types import Shape, ValueType
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Model:
    """A model of any format, with its weights left on disk. `opscope.load` makes one.

    Example:
        >>> model = opscope.load("examples/tiny_transformer.onnx")
        >>> [value.name for value in model.graph.inputs]
        ['input_ids', 'attention_mask']
    """

    __slots__ = ("_model", "_wrappers")

    def __init__(self, model: internal.Model) -> None:
        self._model = model
        self._wrappers = _Wrappers(model)

    @property
    def format(self) -> str:
        """The format, such as `"onnx"`."""
        return self._model.format

    @property
    def path(self) -> str | None:
        """The file, or None for a model in memory."""
        return self._model.path

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the caller should know about the file, such as that it does not reveal its nodes."""
        return tuple(self._model.warnings)

    @property
    def graph(self) -> Graph:
        """The main graph."""
        return self._wrappers.graph(self._model.graph)

    @property
    def functions(self) -> tuple[Graph, ...]:
        """The bodies of the model's own functions."""
        return tuple(map(self._wrappers.graph, self._model.functions))

    def __deepcopy__(self, memo: object) -> Model:
        return self  # it cannot change

    def __copy__(self) -> Model:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled, as its weights stay in their file. Pass its path instead")

    def __repr__(self) -> str:
        return repr(self._model)


class Graph:
    """The main graph, a function's body, or a graph nested in a node.

    Example:
        >>> graph = opscope.load("examples/tiny_transformer.onnx").graph
        >>> sum(node.op == "Softmax" for node in graph.nodes)
        4
    """

    __slots__ = ("_graph", "_nodes", "_weights", "_wrappers")

    def __init__(self, graph: internal.Graph, wrappers: _Wrappers) -> None:
        self._graph = graph
        self._wrappers = wrappers
        self._nodes = tuple(map(wrappers.node, graph.nodes))
        self._weights = tuple(map(wrappers.value, graph.weights))

    @property
    def name(self) -> str:
        """The graph's name. That of a nested graph is its role in its node, such as `"then_branch"`."""
        return self._graph.name

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The graph's own nodes, each after those that it depends on, as far as cycles allow."""
        return self._nodes

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The values that have to be fed. A weight that the file also lists as an input is left out."""
        return tuple(map(self._wrappers.value, self._graph.inputs))

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The graph's results."""
        return tuple(map(self._wrappers.value, self._graph.outputs))

    @property
    def weights(self) -> tuple[Value, ...]:
        """The stored tensors that `summarize` counts as weights."""
        return self._weights

    def __repr__(self) -> str:
        return repr(self._graph)


class Node:
    """One use of an operator.

    Example:
        >>> graph = opscope.load("examples/tiny_transformer.onnx").graph
        >>> softmax = next(node for node in graph.nodes if node.op == "Softmax")
        >>> softmax.name, softmax.attributes["axis"]
        ('/encoder/layer.0/attention/Softmax', -1)
    """

    __slots__ = ("_node", "_wrappers")

    def __init__(self, node: internal.Node, wrappers: _Wrappers) -> None:
        self._node = node
        self._wrappers = wrappers

    @property
    def name(self) -> str:
        """The name in the file, which may be empty or shared with other nodes."""
        return self._node.name

    @property
    def label(self) -> str:
        """What reports call the node and `extract` takes: its name, or `Conv#12` if that is not unique.

        Only the main graph and those nested in it count. Two functions may each have a node of one label.
        """
        if self._wrappers.name_counts[self.name] > 1:
            return self._node.id_label
        return self._node.label

    @property
    def op(self) -> str:
        """The operator, such as `"Conv"`."""
        return self._node.op

    @property
    def domain(self) -> str:
        """The operator's set, such as `"com.microsoft"`."""
        return self._node.domain

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """The operands. None keeps the place of an omitted one."""
        return self._wrappers.optional_values(self._node.inputs)

    @property
    def outputs(self) -> tuple[Value | None, ...]:
        """The results. None keeps the place of an omitted one."""
        return self._wrappers.optional_values(self._node.outputs)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Numbers, strings, tuples, graphs and arrays by name. An array is read when it is looked up."""
        return _Attributes(self._node.attributes, self._wrappers)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The graphs nested in the node, such as an If's branches."""
        return tuple(map(self._wrappers.graph, self._node.subgraphs))

    def __repr__(self) -> str:
        return f"<Node {self.label!r} {self.op}>"


class Value:
    """A tensor, or a sequence or map: an input, a weight or a node's result.

    Example:
        >>> graph = opscope.load("examples/tiny_transformer.onnx").graph
        >>> graph.outputs[0].producer.op
        'Add'
        >>> graph.weights[0].numpy().shape
        (256, 32)
    """

    __slots__ = ("_value", "_wrappers")

    def __init__(self, value: internal.Value, wrappers: _Wrappers) -> None:
        self._value = value
        self._wrappers = wrappers

    @property
    def name(self) -> str:
        """The name in the file."""
        return self._value.name

    @property
    def dtype(self) -> str | None:
        """The element type, such as `"float32"`, or a container's whole type. None if the file has none."""
        return self._value.type.name

    @property
    def shape(self) -> Shape | None:
        """The sizes that the file states: numbers, symbols or None. None if it does not state the rank."""
        return self._value.type.shape

    @property
    def producer(self) -> Node | None:
        """The node that computes it. None for an input or an initializer."""
        if self._value.producer is None:
            return None
        return self._wrappers.node(self._value.producer)

    @property
    def consumers(self) -> tuple[Node, ...]:
        """The nodes that have it as an operand, each once, also those in nested graphs."""
        return tuple(map(self._wrappers.node, dict.fromkeys(self._value.consumers)))

    def numpy(self) -> NDArray[Any] | None:
        """Read the content of a weight or constant. Returns None for any other value."""
        stored = self._value.graph.dialect.literal(self._value)
        if stored is None:
            return None
        return stored.numpy()

    def __repr__(self) -> str:
        return repr(self._value)


def unwrap(model: Model) -> internal.Model:
    """The internal model behind a public one."""
    return model._model


class _Wrappers:
    """One wrapper for each graph, node and value of a model, so that wrappers too compare by identity."""

    def __init__(self, model: internal.Model) -> None:
        self._model = model
        self._graphs: dict[internal.Graph, Graph] = {}
        self._nodes: dict[internal.Node, Node] = {}
        self._values: dict[internal.Value, Value] = {}

    @cached_property
    def name_counts(self) -> Counter[str]:
        return self._model.count_node_names()

    def graph(self, graph: internal.Graph) -> Graph:
        if graph not in self._graphs:
            self._graphs[graph] = Graph(graph, self)
        return self._graphs[graph]

    def node(self, node: internal.Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = Node(node, self)
        return self._nodes[node]

    def value(self, value: internal.Value) -> Value:
        if value not in self._values:
            self._values[value] = Value(value, self)
        return self._values[value]

    def optional_values(self, values: Iterable[internal.Value | None]) -> tuple[Value | None, ...]:
        return tuple(None if value is None else self.value(value) for value in values)


class _Attributes(Mapping[str, Any]):
    """A node's attributes in public types, converted one at a time."""

    def __init__(self, attributes: Mapping[str, internal.AttributeValue], wrappers: _Wrappers) -> None:
        self._attributes = attributes
        self._wrappers = wrappers

    def __getitem__(self, name: str) -> Any:
        return self._convert(self._attributes[name])

    def __contains__(self, name: object) -> bool:
        return name in self._attributes

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __repr__(self) -> str:
        shown = (
            f"{name!r}: <array {attribute.type}>"
            if isinstance(attribute, Weight)
            else f"{name!r}: {self[name]!r}"
            for name, attribute in self._attributes.items()
        )
        return f"{{{', '.join(shown)}}}"

    def _convert(self, attribute: internal.AttributeValue) -> Any:
        if isinstance(attribute, Weight):
            return attribute.numpy()
        if isinstance(attribute, internal.Graph):
            return self._wrappers.graph(attribute)
        if isinstance(attribute, ValueType):
            return str(attribute)
        if isinstance(attribute, internal.AttributeReference):
            return f"@{attribute.name}"
        if isinstance(attribute, list | tuple):
            return tuple(map(self._convert, attribute))
        return attribute
