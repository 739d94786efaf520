"""Converting a float32 model to a 16-bit type, except for some nodes. Inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.formats.onnx.attributes import TENSOR
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.formats.onnx.tensors.weights import DenseWeight, SparseWeight
from opscope.formats.onnx.types import CODES
from opscope.graph.dtypes import HUGE_NEGATIVE, MAX_FINITE_16_BIT, numpy_dtype
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight
from opscope.onnx_edit.draft import MIN_EXTERNAL_BYTES, Draft
from opscope.onnx_edit.editing import keep_only, new_node
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.rewriter import Rewriter, draft_whole

_MASK_IN_FLOAT16 = -16384
"""What a huge negative becomes: low enough for a softmax, and yet three masks and a score can be added."""
_WIDE = "float32"


class MixedPrecision:
    """Makes any number of conversions of one model. Each weight is converted once."""

    def __init__(self, model: Model, dtype: str, folder: WeightFolder) -> None:
        self._model = model
        self._dtype = dtype
        self._folder = folder
        types = model.dialect.infer_types(model, {})
        self.floats = {
            value
            for graph in model.graph.walk()
            for value in graph.values()
            if (type_ := _type_of(value, types)).kind == "tensor" and type_.dtype == _WIDE
        }
        """The float32 tensors."""
        unknown = {
            value for graph in model.graph.walk() for value in graph.values() if not types.of(value).name
        }
        self.convertible = {
            node
            for graph in model.graph.walk()
            for node in graph.nodes
            if unknown.isdisjoint(value for value in (*node.reads(), *node.writes()) if not value.is_stored)
            and self._can_convert(node)
        }
        """The nodes with float32 tensors whose operator also takes the 16-bit type."""
        self._converted: dict[Value, NDArray[Any] | DenseWeight] = {}

    def convert(self, float32_nodes: Container[Node]) -> Draft:
        """The model with all the other convertible nodes in 16 bits."""
        narrow = {node for node in self.convertible if node not in float32_nodes}
        return _Conversion(self, Rewriter(self._model, draft_whole(self._model)), narrow, self._dtype).run(
            self._model.graph
        )

    def converted(self, value: Value) -> NDArray[Any] | DenseWeight:
        """A stored tensor in the 16-bit type."""
        if value not in self._converted:
            stored = value.graph.dialect.literal(value)
            assert stored is not None
            if stored.nbytes < 2 * MIN_EXTERNAL_BYTES:
                self._converted[value] = self.narrowed(stored.numpy())
            else:
                chunks = map(self.narrowed, stored.chunks())
                self._converted[value] = self._folder.add_chunks(chunks, self._dtype, stored.shape)
        return self._converted[value]

    def narrowed(self, array: NDArray[Any]) -> NDArray[Any]:
        """The nearest finite 16-bit numbers. Infinities stay."""
        limit = MAX_FINITE_16_BIT[self._dtype]
        if np.abs(array).max(initial=0) > limit:
            finite = array.clip(-limit, limit)
            if self._dtype == "float16":
                finite = np.where(array <= HUGE_NEGATIVE, _MASK_IN_FLOAT16, finite)
            array = np.where(np.isinf(array), array, finite)
        return np.asarray(array.astype(numpy_dtype(self._dtype)))

    def _can_convert(self, node: Node) -> bool:
        if node.subgraphs or node.category in ("call", "constant", "container", "other", "quantization"):
            return False
        if node.category == "random" or node.op == "EyeLike":  # an attribute sets their type
            return False
        if node.op == "MeanVarianceNormalization":  # the function that defines it has a float32 constant
            return False
        positions = list(self.narrow_positions(node))
        results = [value for value in node.writes() if value in self.floats]
        if any(isinstance(value.weight, SparseWeight) for value in node.reads()):
            return False
        formals = _formal_types(node.op, node.domain, self._opset(node))
        if formals is None or not (positions or results):
            return False
        return all(
            self._dtype in _allowed(formals[1], position)
            for position, value in enumerate(node.outputs)
            if value in self.floats
        ) and all(self._dtype in _allowed(formals[0], position) for position in positions)

    def narrow_positions(self, node: Node) -> Iterator[int]:
        """The float inputs that change their type with the node. A Resize's scales, for one, do not."""
        for position, value in enumerate(node.inputs):
            is_setting = (node.op in ("Resize", "Upsample", "Dropout") and position > 0) or (
                node.op == "OneHot" and position < 2
            )
            if value in self.floats and not is_setting:
                yield position

    def _opset(self, node: Node) -> int:
        domain = node.domain or self._model.default_domain or ""
        return self._model.opsets.get(domain, self._model.opsets.get("", 1))


class _Conversion:
    """One conversion. A tensor has the type of the node that makes it, and is cast once for the others."""

    def __init__(self, source: MixedPrecision, rewriter: Rewriter, narrow: set[Node], dtype: str) -> None:
        self._source = source
        self._rewriter = rewriter
        self._narrow = narrow
        self._dtype = dtype
        self._names: dict[tuple[Value, str], dict[Graph, str]] = {}
        """For a tensor in a type, its name in each graph that has it so."""
        self._weight_names: dict[Value, str] = {}

    def run(self, graph: Graph) -> Draft:
        self._convert_graph(graph)
        return self._rewriter.finish()

    def _convert_graph(self, graph: Graph) -> None:
        for node in filter(self._rewriter.has, graph.nodes):
            self._convert_inputs(node)
            for subgraph in node.subgraphs:
                self._convert_graph(subgraph)
            if node in self._narrow:
                self._convert_results(node)
            elif self._is_needless_cast(node):
                self._rewriter.bypass(node, self._rewriter.message(node).input[0])

    def _convert_inputs(self, node: Node) -> None:
        narrow = set(self._source.narrow_positions(node)) if node in self._narrow else set()
        for position, value in enumerate(node.inputs):
            if value is None or value not in self._source.floats:
                continue
            dtype = self._dtype if position in narrow else _WIDE
            if node.category == "shape" or (node.op == "Cast" and not value.is_stored):  # they take any type
                dtype = self._type_of(value)
            self._rewriter.set_input(node, position, self._name_as(value, dtype, node))

    def _convert_results(self, node: Node) -> None:
        rewriter, message = self._rewriter, self._rewriter.change(node)
        for position, value in enumerate(node.outputs):
            if value is None or value not in self._source.floats:
                continue
            name = message.output[position]
            if _is_graph_output(value):
                message.output[position] = rewriter.new_name(f"{name}_{self._dtype}")
                cast = new_node("Cast", [message.output[position]], name, to=CODES[_WIDE])
                cast.name = rewriter.new_name(f"{name}_Cast")
                rewriter.insert_after(node, [cast])
                self._names[value, _WIDE] = {node.graph: name}
            else:
                rewriter.forget_type(name)
            self._names[value, self._dtype] = {node.graph: message.output[position]}
        if node.op == "Cast" and int_attribute(node, "to") == CODES[_WIDE]:
            next(item for item in message.attribute if item.name == "to").i = CODES[self._dtype]
            if self._is_needless_cast(node) and not _is_graph_output(node.writes()[0]):
                rewriter.bypass(node, message.input[0])
        elif node.op == "ConstantOfShape":
            stated = node.attributes.get("value")
            number = stated.numpy() if isinstance(stated, Weight) else np.zeros(1, np.float32)
            keep_only(message.attribute, lambda attribute: attribute.name != "value")
            tensor = message.attribute.add(name="value", type=TENSOR).t
            tensor.data_type, tensor.raw_data = CODES[self._dtype], self._source.narrowed(number).tobytes()
            tensor.dims.append(1)

    def _is_needless_cast(self, node: Node) -> bool:
        """Whether the node is a Cast from floats to floats, whose operand now has the type of its result."""
        if node.op != "Cast" or not self._source.floats.issuperset([*node.reads(), *node.writes()]):
            return False
        (operand,), (result,) = node.reads(), node.writes()
        return operand.is_stored or self._type_of(operand) == self._type_of(result)

    def _type_of(self, value: Value) -> str:
        if value.is_stored:
            is_narrow = all(self._reads_narrow(node, value) for node in value.consumers)
            return self._dtype if is_narrow and not _is_graph_output(value) else _WIDE
        return self._dtype if value.producer in self._narrow else _WIDE

    def _reads_narrow(self, node: Node, value: Value) -> bool:
        positions = {position for position, other in enumerate(node.inputs) if other is value}
        return node in self._narrow and positions <= set(self._source.narrow_positions(node))

    def _name_as(self, value: Value, dtype: str, reader: Node) -> str:
        """The name of a tensor in a type. If the reader's graph does not have it so yet, it is made."""
        rewriter, own_type = self._rewriter, self._type_of(value)
        if value.is_stored and dtype != _WIDE:
            # A large weight that float32 nodes read too is stored once, and cast.
            if own_type != _WIDE or value.weight is None or value.weight.nbytes < MIN_EXTERNAL_BYTES:
                if value not in self._weight_names:
                    converted = self._source.converted(value)
                    self._weight_names[value] = rewriter.add_weight(f"{value.name}_{dtype}", converted)
                return self._weight_names[value]
        elif own_type == dtype == _WIDE:
            return rewriter.name_of(value)
        names = self._names.setdefault((value, dtype), {})
        if name := names.get(value.graph) or names.get(reader.graph):
            return name
        source = self._name_as(value, own_type, reader)
        cast = rewriter.new_node("Cast", [source], f"{value.name}_{dtype}", to=CODES[dtype])
        rewriter.insert_before(reader, [cast])
        names[reader.graph] = cast.output[0]
        return names[reader.graph]


def _is_graph_output(value: Value) -> bool:
    """Whether its own graph, or one that is nested there, returns it."""
    graphs = (graph for node in value.capturing_nodes for inner in node.subgraphs for graph in inner.walk())
    return any(value in graph.outputs for graph in (value.graph, *graphs))


def _type_of(value: Value, types: Types) -> ValueType:
    literal = value.graph.dialect.literal(value) if value.is_stored else None
    return literal.type if literal else types.of(value)


_Formals = list[set[str]]


@cache
def _formal_types(op: str, domain: str, opset: int) -> tuple[_Formals, _Formals] | None:
    """The element types that each input and each output of an operator may have."""
    import onnx.defs

    schemas: list[Any] = []
    if onnx.defs.has(op, opset, "" if domain == "ai.onnx" else domain):
        schemas = [onnx.defs.get_schema(op, opset, "" if domain == "ai.onnx" else domain)]
    else:
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

        schemas = [item for item in get_all_operator_schema() if (item.name, item.domain) == (op, domain)]
    if not schemas:
        return None

    def types_of(formals: Any) -> _Formals:
        return [{name.removeprefix("tensor(").removesuffix(")") for name in item.types} for item in formals]

    return types_of(schemas[-1].inputs), types_of(schemas[-1].outputs)


def _allowed(formals: _Formals, position: int) -> set[str]:
    """The types for an operand. The last formal one may stand for any number."""
    return formals[min(position, len(formals) - 1)] if formals else set()
