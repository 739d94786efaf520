"""A candidate with remedies: segments from the reference first, and then the changes to its quantization."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.graph.model import Node, Value
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.editing import set_output_shapes
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.quantized.activations import Encoding, QuantizedActivation, Range, find_activations
from opscope.onnx_edit.quantized.rewriting import NewWeight, QuantizationRewriter
from opscope.onnx_edit.quantized.weights import Array, Codes, QuantizedWeight, find_weights
from opscope.onnx_edit.rewriter import Rewriter, draft_whole
from opscope.onnx_edit.splice import TensorPair, splice
from opscope.runtime.metrics import is_float_array
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.repair.building.builder import Builder, Built
from opscope.tools.repair.remedy import Joint, Remedy

_WEIGHT_KINDS = ("per_channel", "more_bits")
_NewEncodings = dict[QuantizedActivation, tuple[Encoding, Remedy]]


class CandidateBuilder(Builder):
    """Applies remedies to a candidate. Each new weight is computed once."""

    def __init__(self, reference: OnnxSide, candidate: OnnxSide, folder: WeightFolder) -> None:
        super().__init__(reference.model, candidate.model)
        self._reference = reference
        self._candidate = candidate
        self._folder = folder
        graph = candidate.model.graph
        self.activations = {activation.encoders[0]: activation for activation in find_activations(graph)}
        self.weights = find_weights(graph)
        self.signed_weights = list(filter(self._may_saturate, self.weights.values()))
        self._values = {value.name: value for value in graph.values()}
        self._reference_values = {value.name: value for value in reference.model.graph.values()}
        self._new_weights: dict[tuple[object, ...], NewWeight] = {}

    def build(self, remedies: Sequence[Remedy]) -> Built:
        unsigned = next((remedy for remedy in remedies if remedy.kind == "uint8_weights"), None)
        floats = self._by_activation(remedies, "float_activation")
        encodings = self._new_encodings(self._by_activation(remedies, "range"), unsigned)
        encodings = {activation: new for activation, new in encodings.items() if activation not in floats}
        restored = [remedy for remedy in remedies if remedy.kind == "restore"]
        rewriter = Rewriter(self.base, self._with_segments(restored, floats, encodings))
        quantization = QuantizationRewriter(rewriter, self.weights)
        changed: dict[Remedy, list[Node]] = {
            remedy: [node for joint in remedy.outputs if (node := self._values[joint.candidate].producer)]
            for remedy in restored
        }

        def note(remedy: Remedy) -> None:
            changed.setdefault(remedy, []).extend(rewriter.changed)
            rewriter.changed.clear()

        finer = {self._node_of(remedy): remedy for remedy in remedies if remedy.kind in _WEIGHT_KINDS}
        for layer, remedy in finer.items():
            is_unsigned = unsigned is not None and self.weights[layer] in self.signed_weights
            quantization.set_weight(self.weights[layer], self._finer_weight(remedy, is_unsigned))
            note(remedy)
        for weight in self.signed_weights:
            if unsigned and weight.layer not in finer:
                quantization.set_weight(weight, self._unsigned_weight(weight))
                note(unsigned)
        for activation, (encoding, remedy) in encodings.items():
            quantization.set_encoding(activation, encoding)
            note(remedy)
        quantization.rescale_biases()
        followers = list(rewriter.changed)

        quantization.unquantize_activations(
            {activation: remedy.bounds and Range(*remedy.bounds) for activation, remedy in floats.items()}
        )
        for activation, remedy in floats.items():
            nodes = (*activation.encoders, *activation.decoders)
            changed[remedy] = [node for node in nodes if node in rewriter.changed]
        for layer, codes in quantization.speed_up_float_layers().items():
            remedy = next(remedy for activation, remedy in floats.items() if codes in activation.codes)
            changed[remedy].append(layer)
        rewriter.changed.clear()
        for remedy in remedies:
            if remedy.kind == "float_activation" and remedy not in floats.values():
                quantization.unquantize_dynamic_input(self.weights[self._node_of(remedy)])
                note(remedy)

        draft = rewriter.finish()
        _add_consequences(changed, followers, rewriter.dropped)
        nodes_of = {remedy: list(dict.fromkeys(changed.get(remedy, ()))) for remedy in remedies}
        return Built(draft, {remedy: nodes for remedy, nodes in nodes_of.items() if nodes})

    def missing_in(self, remedy: Remedy) -> Iterator[tuple[str, str]]:
        for joint in (*remedy.inputs, *remedy.outputs):
            if joint.candidate not in self._values:
                yield "the candidate lacks the tensor", joint.candidate
            if joint.reference not in self._reference_values:
                yield "the reference lacks the tensor", joint.reference
        missing = [name for name in remedy.nodes if name not in self.names.node]
        yield from (("the candidate lacks the node", name) for name in missing)
        if missing or remedy.kind in ("restore", "uint8_weights"):
            return
        node = self._node_of(remedy)
        if remedy.kind in _WEIGHT_KINDS:
            original = self.reference_names.node.get(remedy.reference_nodes[0])
            if original is None:
                yield "the reference lacks the node", remedy.reference_nodes[0]
            elif node not in self.weights or self.reference_weight(self.weights[node], original) is None:
                yield "the models have no such weight at", remedy.nodes[0]
        elif node not in self.activations:
            is_dynamic = node in self.weights and self.weights[node].form == "dynamic"
            if remedy.kind == "range" or not is_dynamic:
                yield "the candidate quantizes no activation at", remedy.nodes[0]

    def reference_weight(self, weight: QuantizedWeight, original: Node) -> Array | None:
        """The floats of the reference's node, laid out like a quantized weight. None if they do not fit."""
        operands = original.graph.dialect.float_form(original).operands
        position = int(weight.layer.op != "Gather")
        value = operands[position] if position < len(operands) else None
        if value is None or not (value.is_stored or weight_behind(value)):
            return None
        floats = self._reference.unfused.evaluate([value], {}, keep=False)[value]
        if not is_float_array(floats):
            return None
        if int_attribute(original, "transB") != int_attribute(weight.layer, "transB"):
            floats = floats.T
        return floats.astype(np.float32, copy=False) if floats.shape == weight.shape else None

    def _node_of(self, remedy: Remedy) -> Node:
        return self.names.node[remedy.nodes[0]]

    def _by_activation(self, remedies: Sequence[Remedy], kind: str) -> dict[QuantizedActivation, Remedy]:
        nodes = {self._node_of(remedy): remedy for remedy in remedies if remedy.kind == kind}
        return {self.activations[node]: remedy for node, remedy in nodes.items() if node in self.activations}

    def _new_encodings(
        self, ranges: dict[QuantizedActivation, Remedy], unsigned: Remedy | None
    ) -> _NewEncodings:
        encodings = {
            activation: (activation.encoding.covering(Range(*remedy.bounds or (0, 0))), remedy)
            for activation, remedy in ranges.items()
        }
        if unsigned is None:
            return encodings
        # ONNX Runtime has no integer kernel for uint8 weights between int8 activations.
        layers = {weight.layer for weight in self.signed_weights}
        for activation in self.activations.values():
            encoding, remedy = encodings.get(activation, (activation.encoding, unsigned))
            is_pair = all(
                node.category == "quantization" for node in (*activation.encoders, *activation.decoders)
            )
            if encoding.dtype == "int8" and is_pair and not layers.isdisjoint(activation.neighbours()):
                encodings[activation] = encoding.unsigned(), remedy
        return encodings

    def _may_saturate(self, weight: QuantizedWeight) -> bool:
        """Whether it is an int8 weight that ONNX Runtime multiplies with uint8 codes, and may be uint8."""
        if weight.stored.dtype != "int8" or weight.layer.op == "Gather" or weight.block_size:
            return False
        if weight.form != "qlinear":
            return True
        zero_point = weight.layer.inputs[2]
        stored = weight_behind(zero_point) if zero_point else None
        return stored is not None and stored.dtype == "uint8"

    def _finer_weight(self, remedy: Remedy, is_unsigned: bool) -> NewWeight:
        key = remedy.nodes, is_unsigned
        if key not in self._new_weights:
            weight = self.weights[self._node_of(remedy)]
            floats = self.reference_weight(weight, self.reference_names.node[remedy.reference_nodes[0]])
            assert floats is not None, "planning or `check_fit` has seen to it"
            self._new_weights[key] = self._stored(weight.requantized(floats, is_unsigned))
        return self._new_weights[key]

    def _unsigned_weight(self, weight: QuantizedWeight) -> NewWeight:
        key = weight.codes, weight.scale, weight.layer.op
        if key not in self._new_weights:
            self._new_weights[key] = self._stored(weight.unsigned())
        return self._new_weights[key]

    def _stored(self, new: Codes) -> NewWeight:
        return NewWeight(self._folder.add(new.codes), new.scale, new.zero_point, new.axis)

    def _with_segments(
        self,
        restored: Sequence[Remedy],
        floats: dict[QuantizedActivation, Remedy],
        encodings: _NewEncodings,
    ) -> Draft:
        """The candidate, with these segments computed by the reference's nodes."""
        if not restored:
            return draft_whole(self.base)
        pair_of = partial(self._tensor_pair, floats, encodings)
        results = {joint.candidate: pair_of(joint) for remedy in restored for joint in remedy.outputs}
        inputs = [joint for remedy in restored for joint in remedy.inputs if joint.candidate not in results]
        sources = {pair.reference: pair for pair in map(pair_of, inputs)}
        draft = splice(self.base, self._reference.model, list(results.values()), sources)
        shapes = {
            pair.candidate.name: pair.reference.type.shape
            for pair in results.values()
            if pair.candidate in self.base.graph.outputs and pair.reference.type.shape
        }
        shapes |= {
            value.name: original.type.shape
            for value in self.base.graph.outputs
            if (original := self._reference_values.get(value.name)) and original.type.shape
        }
        # A fault may have changed shapes, so what the candidate declares may no longer hold.
        declared = {value.name: value.type.shape for value in self.base.graph.outputs}
        wrong = {name: shape for name, shape in shapes.items() if _contradict(shape, declared[name])}
        set_output_shapes(draft.proto.graph, wrong)
        return draft

    def _tensor_pair(
        self,
        floats: dict[QuantizedActivation, Remedy],
        encodings: _NewEncodings,
        joint: Joint,
    ) -> TensorPair:
        value, original = self._values[joint.candidate], self._reference_values[joint.reference]
        pair = TensorPair(value, original, joint.candidate_dtype, joint.reference_dtype)
        if joint.candidate_dtype == joint.reference_dtype:
            return pair
        if any(value in activation.codes for activation in floats):
            return replace(pair, candidate_dtype="float32")
        for activation, (new, _) in encodings.items():
            if value in activation.codes:
                return replace(pair, candidate_dtype=new.dtype, quantization=(new.scale, new.zero_point))
        return replace(pair, quantization=self._candidate.quantization(value))


def _contradict(shape: Sequence[object], other: Sequence[object] | None) -> bool:
    if other is None:
        return False
    sizes = zip(shape, other)
    return len(shape) != len(other) or any(isinstance(b, int) and a != b for a, b in sizes)


def _add_consequences(changed: dict[Remedy, list[Node]], followers: list[Node], dropped: set[Node]) -> None:
    """Add to each remedy the layers whose bias it has rescaled, and the nodes that it has left unread."""
    owners = {node: remedy for remedy, nodes in changed.items() for node in nodes}

    def adopt(node: Node, neighbours: Iterator[Node | None]) -> None:
        owner = next((owners[other] for other in neighbours if other in owners), None)
        if node not in owners and owner is not None:
            owners[node] = owner
            changed[owner].append(node)

    for layer in followers:
        adopt(layer, iter([*(value.producer for value in layer.reads()), *layer.writes()[0].consumers]))
    for node in sorted(dropped, key=lambda node: -node.position):
        values: list[Value] = node.writes()
        adopt(node, (reader for value in values for reader in (*value.consumers, *value.capturing_nodes)))
