"""Any set of a model's nodes as a model of its own, with the real values at the cuts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from opscope.analysis.cuts import Cut, cut_between, in_order
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError, quoted
from opscope.graph.dtypes import BITS, is_float, numpy_dtype
from opscope.graph.model import Node, Types, Value
from opscope.graph.types import ValueType, common_type, fill_unknown
from opscope.onnx_edit.boundary import is_complete
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import array_to_tensor
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.onnx.runner import Runner


@dataclass(frozen=True, slots=True)
class Trial:
    nodes: list[Node]
    draft: Draft
    samples: list[dict[str, Data]]
    known: list[KnownValues]
    """For each sample, what was known before and the values at these cuts."""
    invented: list[str]
    """Inputs whose real values could not be computed."""


class Cutter:
    def __init__(self, runner: Runner, samples: Sequence[KnownValues]) -> None:
        self.runner, self._model, self._samples = runner, runner.model, samples
        self._roles = find_roles(runner.model.graph)
        self.fix_sizes(False)

    def fix_sizes(self, is_fixed: bool) -> bool:
        """Whether the sizes of the samples replace the open ones. Returns whether there are any such."""
        self._is_fixed = is_fixed
        seen = {value: self._seen(value, self._samples) for value in self._samples[0]}
        self._fixed = (
            {value: fill_unknown(held, value.type) for value, held in seen.items()} if is_fixed else {}
        )
        self._types: Types | None = None
        return any(held != value.type for value, held in self._fixed.items())

    def whole(self) -> Trial:
        """The model as it is, with the nodes that lead nowhere."""
        graph = self._model.graph
        weights = [value for value in graph.weights if value.producer is None]
        cut = Cut(graph.nodes, [*graph.inputs, *graph.dangling], list(dict.fromkeys(graph.outputs)), weights)
        types = {value: value.type for value in (*cut.inputs, *cut.outputs, *weights)} | self._fixed
        draft = draft_model(self._model, cut, types)
        del draft.proto.graph.input[len(graph.inputs) : len(cut.inputs)]  # what dangles stays so
        samples = [
            {draft.names.read[value]: held for value, held in known.items()} for known in self._samples
        ]
        return Trial(computing(graph.nodes), draft, samples, list(self._samples), [])

    def part(self, nodes: Sequence[Node], known: Sequence[KnownValues]) -> Trial:
        kept = set(nodes)
        constants = {v.producer for node in nodes for v in node.reads() if v.is_stored and v.producer}
        cut = cut_between((), _results(nodes, kept), kept | constants)
        invented: list[Value] = []
        known = [self._values(cut.inputs, sample, invented.append) for sample in known]
        types = {value: value.type for value in cut.weights} | {v: self._inferred(v) for v in cut.outputs}
        for value in cut.inputs:
            seen, inferred = self._seen(value, known), self._inferred(value)
            opened = seen.shape and replace(seen, shape=(None,) * len(seen.shape))
            types[value] = (
                fill_unknown(seen, inferred) if self._is_fixed else fill_unknown(inferred, opened or seen)
            )
            types[value] = replace(types[value], dtype=inferred.dtype or seen.dtype)
        if vague := [value for value in cut.outputs if not is_complete(types[value])]:
            types |= self._observed_types(vague, known[0], types)
        draft = draft_model(self._model, cut, types)
        frozen = {v for v in cut.inputs if v not in invented and self._is_settled(v, known)}
        graph = draft.proto.graph
        for place, value in reversed(list(enumerate(cut.inputs))):
            if value in frozen:
                array_to_tensor(known[0][value], draft.names.read[value], graph.initializer.add())
                if draft.proto.ir_version >= 4:
                    del graph.input[place]
        samples = [
            {draft.names.read[v]: sample[v] for v in cut.inputs if v not in frozen} for sample in known
        ]
        return Trial(list(nodes), draft, samples, list(known), [v.name for v in dict.fromkeys(invented)])

    def _inferred(self, value: Value) -> ValueType:
        if self._types is None:
            self._types = self._model.dialect.infer_types(self._model, self._fixed)
        return self._types.of(value)

    def _seen(self, value: Value, samples: Sequence[KnownValues]) -> ValueType:
        held = [sample[value] for sample in samples]
        is_plain = all(isinstance(array, np.ndarray) for array in held) and value.type.kind == "tensor"
        return reduce(common_type, map(type_of, held)) if is_plain or not value.type.name else value.type

    def _is_settled(self, value: Value, samples: Sequence[KnownValues]) -> bool:
        """What depends on no input's values stays a constant, as compilers tell the two apart."""
        role = self._roles.get(value.producer, Role.COMPUTE) if value.producer else Role.COMPUTE
        first = samples[0][value]
        if role is Role.COMPUTE or (role is Role.SHAPE and not self._is_fixed):
            return False
        return (
            type_of(first).kind == "tensor"
            and BITS.get(type_of(first).dtype or "", 0) >= 8
            and all(np.array_equal(first, s[value]) for s in samples[1:])
        )

    def _values(
        self, wanted: Sequence[Value], known: KnownValues, invent: Callable[[Value], None]
    ) -> KnownValues:
        try:
            return {**known, **self.runner.evaluate(wanted, known, keep=False)}
        except OpscopeError:
            found = dict(known)
        for value in sorted(wanted, key=lambda value: value.position):
            try:
                found |= self.runner.evaluate([value], found, keep=False)
            except OpscopeError as error:  # it lies behind a node that the runtime cannot run either
                found[value] = _stand_in(value, self._inferred(value), error)
                invent(value)
        return found

    def _observed_types(
        self, values: Sequence[Value], known: KnownValues, types: dict[Value, ValueType]
    ) -> dict[Value, ValueType]:
        try:
            seen = {v: type_of(held) for v, held in self.runner.evaluate(values, known, keep=False).items()}
        except OpscopeError:
            return {}
        return {
            v: fill_unknown(types[v], replace(t, shape=t.shape and (None,) * len(t.shape)))
            for v, t in seen.items()
        }


class UncuttableError(OpscopeError):
    """No value can be had for a cut."""


def computing(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.category != "constant" and node.writes()]


def _results(nodes: Sequence[Node], kept: set[Node]) -> list[Value]:
    """The graph's own outputs, and what none of the nodes reads. More would get in the way of fusions."""
    read = {value for node in nodes for value in node.reads()}
    ends = set(nodes[0].graph.outputs)
    return [value for node in in_order(kept) for value in node.writes() if value in ends or value not in read]


def _stand_in(value: Value, held: ValueType, error: OpscopeError) -> Data:
    if held.kind != "tensor" or held.dtype not in BITS or held.shape is None:
        raise UncuttableError(f"{quoted([value.name])} has no known type and cannot be computed: {error}")
    shape = [dim if isinstance(dim, int) else 1 for dim in held.shape]
    numbers = np.random.default_rng(0).random(shape) if is_float(held.dtype) else np.zeros(shape)
    return np.asarray(numbers).astype(numpy_dtype(held.dtype))
