"""Making a model of any set of another's nodes, with the real values as its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from opscope.analysis.cuts import Cut, cut_between, sort_nodes
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.dtypes import BITS, is_float, numpy_dtype
from opscope.graph.model import Node, Types, Value
from opscope.graph.types import ValueType, common_type, fill_unknown
from opscope.onnx_edit.boundary import is_complete
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import add_initializer
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.onnx.runner import OnnxRunner


class UncuttableError(OpscopeError):
    """An input of a cut can be neither computed nor made up."""


@dataclass(frozen=True, slots=True)
class Trial:
    """A model to test, with its inputs."""

    nodes: list[Node]
    """The original's nodes that it consists of, without Constants."""
    draft: Draft
    samples: list[dict[str, Data]]
    """Its inputs, by their names in `draft`."""
    known: list[KnownValues]
    """For each sample, the values that were known before, and those of this trial's inputs."""
    made_up_inputs: list[str]
    """The names of the inputs whose real values could not be computed."""


class TrialBuilder:
    """Builds trials from the runner's model. The runner computes the values at the cuts."""

    def __init__(self, runner: OnnxRunner, samples: Sequence[KnownValues]) -> None:
        self.runner = runner
        self._model = runner.model
        self._samples = samples
        self._roles = find_roles(runner.model.graph)
        self.set_static_shapes(False)

    def set_static_shapes(self, is_static: bool) -> bool:
        """Set whether the samples' sizes replace the model's open ones. Returns whether any is replaced."""
        sample_types = {value: _type_in_samples(value, self._samples) for value in self._samples[0]}
        self._has_static_shapes = is_static
        self._static_types: dict[Value, ValueType] = {}
        if is_static:
            for value, sample_type in sample_types.items():
                self._static_types[value] = fill_unknown(sample_type, value.type)
        self._inferred_types: Types | None = None
        return any(static_type != value.type for value, static_type in self._static_types.items())

    def build_whole(self) -> Trial:
        """The model as it is, even with the nodes that lead to no output."""
        graph = self._model.graph
        cut = Cut(
            nodes=graph.nodes,
            inputs=[*graph.inputs, *graph.dangling],
            outputs=list(dict.fromkeys(graph.outputs)),
            weights=[value for value in graph.weights if value.producer is None],
        )
        types = {value: value.type for value in (*cut.inputs, *cut.outputs, *cut.weights)}
        draft = draft_model(self._model, cut, types | self._static_types)
        del draft.proto.graph.input[len(graph.inputs) : len(cut.inputs)]  # dangling values stay undefined
        samples = [
            {draft.names.read[value]: data for value, data in known.items()} for known in self._samples
        ]
        return Trial(removable_nodes(graph.nodes), draft, samples, list(self._samples), made_up_inputs=[])

    def build_part(self, nodes: Sequence[Node], known: Sequence[KnownValues]) -> Trial:
        """A model of these nodes and the constants that they read. Its inputs are computed from `known`.

        Raises:
            UncuttableError: One of its inputs can be neither computed nor made up.
        """
        cut = _cut_around(nodes)
        made_up: list[Value] = []
        known = [self._compute_inputs(cut.inputs, sample, made_up) for sample in known]
        draft = draft_model(self._model, cut, self._boundary_types(cut, known))

        constants = {
            value for value in cut.inputs if value not in made_up and self._is_constant(value, known)
        }
        graph = draft.proto.graph
        for index, value in reversed(list(enumerate(cut.inputs))):
            if value in constants:
                add_initializer(graph, draft.names.read[value], known[0][value])
                if draft.proto.ir_version >= 4:  # before that, an initializer has to be an input too
                    del graph.input[index]

        inputs = [value for value in cut.inputs if value not in constants]
        samples = [{draft.names.read[value]: sample[value] for value in inputs} for sample in known]
        made_up_names = [value.name for value in dict.fromkeys(made_up)]
        return Trial(list(nodes), draft, samples, list(known), made_up_names)

    def _compute_inputs(
        self, inputs: Sequence[Value], known: KnownValues, made_up: list[Value]
    ) -> KnownValues:
        """`known`, with the values of these inputs. Those that have to be made up are added to `made_up`."""
        try:
            return {**known, **self.runner.evaluate(inputs, known, keep=False)}
        except OpscopeError:
            pass  # some may still be computed one by one
        values = dict(known)
        for value in sorted(inputs, key=lambda value: value.position):
            try:
                values |= self.runner.evaluate([value], values, keep=False)
            except OpscopeError as error:  # it depends on a node that the runtime cannot run either
                values[value] = _make_up_tensor(value, self._inferred_type(value), error)
                made_up.append(value)
        return values

    def _boundary_types(self, cut: Cut, known: Sequence[KnownValues]) -> dict[Value, ValueType]:
        """The types to declare for the cut's weights, inputs and outputs."""
        types = {value: value.type for value in cut.weights}
        types |= {value: self._inferred_type(value) for value in cut.outputs}
        types |= {value: self._input_type(value, known) for value in cut.inputs}
        incomplete = [value for value in cut.outputs if not is_complete(types[value])]
        if incomplete:
            for value, run_type in self._types_from_run(incomplete, known[0]).items():
                types[value] = fill_unknown(types[value], _without_sizes(run_type))
        return types

    def _input_type(self, value: Value, known: Sequence[KnownValues]) -> ValueType:
        """The type of a cut's input. It has the samples' sizes only if the shapes are static."""
        sample_type = _type_in_samples(value, known)
        inferred = self._inferred_type(value)
        if self._has_static_shapes:
            input_type = fill_unknown(sample_type, inferred)
        else:
            input_type = fill_unknown(inferred, _without_sizes(sample_type))
        return replace(input_type, dtype=inferred.dtype or sample_type.dtype)

    def _inferred_type(self, value: Value) -> ValueType:
        if self._inferred_types is None:
            self._inferred_types = self._model.dialect.infer_types(self._model, self._static_types)
        return self._inferred_types.of(value)

    def _types_from_run(self, values: Sequence[Value], known: KnownValues) -> dict[Value, ValueType]:
        """The types that the values have when they are computed. Empty if they cannot be."""
        try:
            results = self.runner.evaluate(values, known, keep=False)
        except OpscopeError:
            return {}
        return {value: type_of(data) for value, data in results.items()}

    def _is_constant(self, value: Value, samples: Sequence[KnownValues]) -> bool:
        """Whether a cut's input should become an initializer, as it depends on no input's values.

        Compilers treat constants and inputs differently, so a failure may depend on this.
        """
        if value.producer is None:
            return False
        role = self._roles.get(value.producer, Role.COMPUTE)
        if role is Role.COMPUTE or (role is Role.SHAPE and not self._has_static_shapes):
            return False
        data = samples[0][value]
        data_type = type_of(data)
        if data_type.kind != "tensor" or BITS.get(data_type.dtype or "", 0) < 8:
            return False
        return all(np.array_equal(data, sample[value]) for sample in samples[1:])


def removable_nodes(nodes: Sequence[Node]) -> list[Node]:
    """The nodes that the search chooses among: those that have an output and are not constants."""
    return [node for node in nodes if node.category != "constant" and node.writes()]


def _cut_around(nodes: Sequence[Node]) -> Cut:
    """The cut that holds these nodes and the constant nodes that they read.

    Its outputs are the graph's own, and what none of the nodes reads. More would get in the way of fusions.
    """
    kept = set(nodes)
    consumed = {value for node in nodes for value in node.reads()}
    graph_outputs = set(nodes[0].graph.outputs)
    computed = [value for node in sort_nodes(kept) for value in node.writes()]
    outputs = [value for value in computed if value in graph_outputs or value not in consumed]
    constant_nodes = {value.producer for value in consumed if value.is_stored and value.producer}
    return cut_between((), outputs, within=kept | constant_nodes)


def _type_in_samples(value: Value, samples: Sequence[KnownValues]) -> ValueType:
    """The type that a value's data has in all the samples. For a container, the declared type comes first."""
    contents = [sample[value] for sample in samples if value in sample]
    is_tensor = value.type.kind == "tensor" and all(isinstance(data, np.ndarray) for data in contents)
    if not is_tensor and value.type.name:
        return value.type
    return reduce(common_type, map(type_of, contents))


def _without_sizes(value_type: ValueType) -> ValueType:
    """The type with the same rank, and every size unknown."""
    if not value_type.shape:
        return value_type
    return replace(value_type, shape=(None,) * len(value_type.shape))


def _make_up_tensor(value: Value, value_type: ValueType, error: OpscopeError) -> Data:
    """Random floats or zeros, for a value that `error` kept from being computed. Open sizes become 1."""
    if value_type.kind != "tensor" or value_type.dtype not in BITS or value_type.shape is None:
        raise UncuttableError(
            f"{quote_names([value.name])} has no known type and cannot be computed: {error}"
        )
    shape = [dim if isinstance(dim, int) else 1 for dim in value_type.shape]
    dtype = numpy_dtype(value_type.dtype)
    if is_float(value_type.dtype):
        return np.asarray(np.random.default_rng(0).random(shape)).astype(dtype)
    return np.zeros(shape).astype(dtype)
