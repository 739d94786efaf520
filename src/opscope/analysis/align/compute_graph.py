"""A graph without its constants and changes of precision: what two conversions of a model have in common."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.roles import Role, find_roles, weight_behind
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, is_float
from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight

_MAX_SETTING_SIZE = 8
"""Up to this many elements a constant is a setting of its node, and above it a weight."""
_HEAD_SIZE = 48
"""How many of a weight's first elements are compared."""


@dataclass(slots=True, eq=False)
class Step:
    """A node that computes, with the casts and the quantization around it taken away."""

    node: Node
    op: str
    """The operator as it was before any change of precision."""
    operands: list[Value] = field(default_factory=list)
    """The operands that vary from run to run. One that is integer codes is replaced by what was encoded."""
    sources: list[Value] = field(default_factory=list)
    """For each operand, the step's result or the graph's input that it is a form of."""
    stored: list[Value] = field(default_factory=list)
    """The other operands: weights and constants."""
    consumers: list[Step] = field(default_factory=list)
    """The steps that read its results.

    Those that read only the shape are left out, since exporters and optimizers share them at will.
    """
    producers: list[Step] = field(default_factory=list)
    """The steps whose results it reads."""


class ComputeGraph:
    """The steps of a graph, and the edges between them."""

    def __init__(self, graph: Graph) -> None:
        self.steps: dict[Node, Step] = {}
        self._consumers: dict[Value, list[Step]] = {}
        self._sources: dict[Value, Value] = {}
        self._before_encoding: dict[Value, Value] = {}
        self._after_decoding: dict[Value, Value] = {}
        self._weight_heads: dict[Step, list[tuple[Weight, NDArray[Any]]]] = {}
        self._add_nodes(graph)

    def source(self, value: Value) -> Value:
        """The step's result or the graph's input that a value is a cast or a quantized form of."""
        return self._sources.get(value, value)

    def result(self, value: Value) -> Value:
        """A step's result as numbers: after its decoding, if it comes as integer codes."""
        return self._after_decoding.get(value, value)

    def consumers(self, source: Value) -> list[Step]:
        """The steps that read any form of a source."""
        return self._consumers.get(source, [])

    def weight_fingerprints(self, step: Step) -> list[Hashable]:
        """A key for each of the step's float weights. It stays the same in a conversion to float16."""
        return [
            (weight.size, _to_key(head, weight.dtype))
            for weight, head in self._heads_of(step)
            if is_float(weight.dtype)
        ]

    def normalized_weights(self, step: Step) -> list[tuple[int, NDArray[Any]]]:
        """The size of each of the step's weights, and its first elements, centred and of unit length.

        Quantization hardly changes these, and the dot product of two is their correlation.
        """
        normalized = []
        for weight, head in self._heads_of(step):
            with np.errstate(all="ignore"):
                numbers = head.astype(np.float64)
                centred = numbers - numbers.mean()
                unit_vector = centred / np.linalg.norm(centred)
            if np.isfinite(unit_vector).all():
                normalized.append((weight.size, unit_vector))
        return normalized

    def _heads_of(self, step: Step) -> list[tuple[Weight, NDArray[Any]]]:
        """The step's weights of real numbers, each with its first elements."""
        if step not in self._weight_heads:
            self._weight_heads[step] = [
                (weight, _read_head(weight))
                for weight in _stored_tensors(step)
                if weight.size > _MAX_SETTING_SIZE and weight.dtype in BITS and "complex" not in weight.dtype
            ]
        return self._weight_heads[step]

    def _add_nodes(self, graph: Graph) -> None:
        roles = find_roles(graph)
        # The scales and zero points of dynamic quantization, and all that follows from them alone.
        scales: set[Value] = set()

        def varies(value: Value) -> bool:
            if value.is_stored or value in scales:
                return False
            return value.producer is None or roles.get(value.producer) is not Role.CONSTANT

        for node in graph.nodes:
            form = graph.dialect.float_form(node)
            results = node.writes()
            if roles[node] is Role.CONSTANT or not results:
                continue
            operands = [value for value in (*form.operands, *node.captures) if value is not None]
            varying = [value for value in operands if varies(value)]
            if not varying and not scales.isdisjoint(operands):
                scales.update(results)
            elif varying and form.conversion != "none":
                self._add_conversion(varying[0], results[0], form.conversion)
                scales.update(results[1:])
            else:
                stored = [value for value in operands if not varies(value)]
                self._add_step(Step(node, form.op, stored=stored), varying)

    def _add_conversion(self, operand: Value, result: Value, conversion: str) -> None:
        """Record that `result` is another form of `operand`."""
        source = self.source(operand)
        self._sources[result] = source
        is_encoded = operand in self._before_encoding
        if conversion == "encodes" or (conversion == "keeps" and is_encoded):
            self._before_encoding[result] = self._before_encoding.get(operand, operand)
            return
        # Codes that no node encoded come from a step. Their decoding may take several nodes in a row.
        is_latest_form = self._after_decoding.get(source, operand) is operand
        if conversion == "decodes" and not is_encoded and is_latest_form:
            self._after_decoding[source] = result

    def _add_step(self, step: Step, varying_operands: list[Value]) -> None:
        self.steps[step.node] = step
        for value in varying_operands:
            source = self.source(value)
            step.operands.append(self._before_encoding.get(value, value))
            step.sources.append(source)
            self._consumers.setdefault(source, []).append(step)
            if source.producer in self.steps:
                producer = self.steps[source.producer]
                step.producers.append(producer)
                if step.node.category != "shape":
                    producer.consumers.append(step)


def step_label(step: Step) -> Hashable:
    """What a conversion keeps of a step: its operator and attributes, its weights' sizes and its settings."""
    stored: list[Hashable] = []
    for tensor in _stored_tensors(step):
        if tensor.size > _MAX_SETTING_SIZE:
            stored.append(tensor.size)
        else:
            stored.append(_to_key(_read_head(tensor), tensor.dtype))
    return step.op, tuple(stored), step.node.graph.dialect.key_attributes(step.node)


def _stored_tensors(step: Step) -> list[Weight]:
    return [tensor for tensor in map(weight_behind, step.stored) if tensor is not None]


def _read_head(weight: Weight) -> NDArray[Any]:
    try:
        return weight.head(_HEAD_SIZE)
    except OpscopeError:  # its data is missing, which is reported when the model is run
        return np.zeros(1)


def _to_key(elements: NDArray[Any], dtype: str) -> Hashable:
    """The elements in a hashable form, with floats rounded to float16."""
    if not is_float(dtype):
        return tuple(elements.tolist())
    with np.errstate(all="ignore"):
        return elements.astype(np.float16).tobytes()
