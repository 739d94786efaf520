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

_SMALL = 8
"""Up to this size a constant is a setting of its node, and above it a weight."""
_HEAD = 48


@dataclass(slots=True, eq=False)
class Step:
    """A node that computes."""

    node: Node
    op: str
    operands: list[Value] = field(default_factory=list)
    """Those that vary, as numbers: in place of integer codes stands what was encoded."""
    sources: list[Value] = field(default_factory=list)
    """For each operand the step's result or the input that it is a form of."""
    stored: list[Value] = field(default_factory=list)
    users: list[Step] = field(default_factory=list)
    """Without those that read only its shape, which exporters and optimizers share at will."""
    feeders: list[Step] = field(default_factory=list)


class ComputeGraph:
    def __init__(self, graph: Graph) -> None:
        self.steps: dict[Node, Step] = {}
        self.readers: dict[Value, list[Step]] = {}
        """By source."""
        self._sources: dict[Value, Value] = {}
        self._encoded: dict[Value, Value] = {}
        self._decoded: dict[Value, Value] = {}
        self._heads: dict[Step, list[tuple[Weight, NDArray[Any]]]] = {}
        roles = find_roles(graph)
        scales: set[Value] = set()

        def varies(value: Value) -> bool:
            if value.is_stored or value in scales:
                return False
            return value.producer is None or roles.get(value.producer) is not Role.CONSTANT

        for node in graph.nodes:
            plain = graph.dialect.float_form(node)
            given = [value for value in (*plain.operands, *node.captures) if value is not None]
            varying = [value for value in given if varies(value)]
            results = node.writes()
            if roles[node] is Role.CONSTANT or not results:
                continue
            if not varying and not scales.isdisjoint(given):
                scales.update(results)
            elif varying and plain.conversion != "none":
                self._convert(varying[0], results[0], plain.conversion)
                scales.update(results[1:])
            else:
                self._add(Step(node, plain.op, stored=[v for v in given if not varies(v)]), varying)

    def source(self, value: Value) -> Value:
        return self._sources.get(value, value)

    def result(self, value: Value) -> Value:
        """A step's result as numbers: after its decoding, if it comes as integer codes."""
        return self._decoded.get(value, value)

    def fingerprints(self, step: Step) -> list[Hashable]:
        """Of its float weights. They survive a conversion to float16."""
        return [
            (w.size, _rounded(head, w.dtype)) for w, head in self._weight_heads(step) if is_float(w.dtype)
        ]

    def profiles(self, step: Step) -> list[tuple[int, NDArray[Any]]]:
        """Its weights' sizes and first values, centred and of unit length. Those survive quantization."""
        found = []
        for weight, head in self._weight_heads(step):
            with np.errstate(all="ignore"):
                centred = head.astype(np.float64) - head.astype(np.float64).mean()
                unit = centred / np.linalg.norm(centred)
            found += [(weight.size, unit)] * bool(np.isfinite(unit).all())
        return found

    def _weight_heads(self, step: Step) -> list[tuple[Weight, NDArray[Any]]]:
        if step not in self._heads:
            weights = [
                w for w in map(weight_behind, step.stored) if w and w.size > _SMALL and w.dtype in BITS
            ]
            self._heads[step] = [
                (weight, _head(weight)) for weight in weights if "complex" not in weight.dtype
            ]
        return self._heads[step]

    def _convert(self, given: Value, result: Value, conversion: str) -> None:
        self._sources[result] = self.source(given)
        if conversion == "encodes" or (conversion == "keeps" and given in self._encoded):
            self._encoded[result] = self._encoded.get(given, given)
        elif conversion == "decodes" and given not in self._encoded:
            source = self.source(given)
            if self._decoded.get(source, given) is given:  # decoding may take several nodes
                self._decoded[source] = result

    def _add(self, step: Step, varying: list[Value]) -> None:
        self.steps[step.node] = step
        for value in varying:
            source = self.source(value)
            step.operands.append(self._encoded.get(value, value))
            step.sources.append(source)
            self.readers.setdefault(source, []).append(step)
            if source.producer in self.steps:
                feeder = self.steps[source.producer]
                step.feeders.append(feeder)
                if step.node.category != "shape":
                    feeder.users.append(step)


def step_label(step: Step) -> Hashable:
    """What a conversion keeps of a step: its operator, its weights' sizes, and its small constants."""
    weights = filter(None, map(weight_behind, step.stored))
    stored = tuple(
        weight.size if weight.size > _SMALL else _rounded(_head(weight), weight.dtype) for weight in weights
    )
    return step.op, stored, step.node.graph.dialect.key_attributes(step.node)


def _head(weight: Weight) -> NDArray[Any]:
    try:
        return weight.head(_HEAD)
    except OpscopeError:  # its data is missing, which running it will tell
        return np.zeros(1)


def _rounded(head: NDArray[Any], dtype: str) -> Hashable:
    with np.errstate(all="ignore"):
        return head.astype(np.float16).tobytes() if is_float(dtype) else tuple(head.tolist())
