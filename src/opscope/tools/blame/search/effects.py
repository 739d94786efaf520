"""The effect of deviations: the error at a graph's outputs when they are added to its tensors."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opscope.analysis.cuts import ValuesWhere, cut_between
from opscope.graph.dtypes import dtype_of, is_float
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import RunError
from opscope.runtime.side import CompiledCut, Offset
from opscope.runtime.stages import Schedule, Stage
from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.search.deviations import Deviations

_MAX_STAGE_NODES = 600

_ResultsByTensor = Mapping[Value, list[Value]]


@dataclass(slots=True)
class _AdjustableStage:
    """Nodes that are compiled together, once, and run again for each test."""

    nodes: list[Node]
    reads: set[Value]
    outputs: list[Value]
    adjustable: list[Value]
    step: CompiledCut | None = None


class EffectMeter:
    """Runs a traced graph again with some tensors changed, so that each test costs no compilation."""

    def __init__(
        self,
        comparison: Comparison,
        compared: ComparedGraph,
        trace: Trace,
        deviations: Deviations,
        targets: Mapping[Value, Value],
    ) -> None:
        """`targets` gives, for each result in `deviations`, the tensor of `compared` that it is added to."""
        self._comparison = comparison
        self._compared = compared
        self._trace = trace
        self._deviations = deviations
        self._targets = targets
        self._expected = compared.outputs_in(trace)
        adjustable = set(filter(self._can_have_offset, targets.values()))
        self._schedule = Schedule(self._nodes_downstream_of(adjustable))
        self._schedule.keep_to_the_end(compared.outputs)
        self._stages = self._plan_stages(adjustable)

    def effect_of(self, results: Sequence[Value]) -> float:
        """The error at the outputs when the deviations of these results act together."""
        by_tensor: dict[Value, list[Value]] = {}
        for result in results:
            by_tensor.setdefault(self._targets[result], []).append(result)
        try:
            actual = [self._run_sample(sample, by_tensor) for sample in range(len(self._trace))]
        except RunError:  # such as an index that is now out of range
            return math.inf
        error = self._comparison.measure.effect(self._expected, actual)
        return max([error, *self._deviations.errors_without_offset(results)])

    def release_memory(self) -> None:
        """Free the compiled stages, and with them the weights that they hold."""
        for stage in self._stages:
            stage.step = None

    def _run_sample(self, sample: int, by_tensor: _ResultsByTensor) -> list[Data]:
        """The outputs for one sample. What no deviation reaches is taken from the trace."""
        traced = self._trace[sample]
        inputs = [value for value in self._compared.samples[sample] if value in by_tensor]
        changed = {
            value: offset.apply(traced[value])
            for value, offset in self._offsets(inputs, by_tensor, sample).items()
        }

        def run_if_affected(stage: _AdjustableStage, known: KnownValues) -> dict[Value, Data]:
            offsets = self._offsets(stage.adjustable, by_tensor, sample)
            if not stage.outputs or (not offsets and stage.reads.isdisjoint(changed)):
                return {}
            return self._compile(stage)(known, offsets)

        stages = [Stage(len(stage.nodes), partial(run_if_affected, stage)) for stage in self._stages]
        for _ in self._schedule.run(stages, [ChainMap(changed, traced)]):  # its results go into `changed`
            pass
        return [
            changed.get(value, data) for value, data in zip(self._compared.outputs, self._expected[sample])
        ]

    def _offsets(
        self, tensors: Sequence[Value], by_tensor: _ResultsByTensor, sample: int
    ) -> dict[Value, Offset]:
        offsets = {}
        for value in tensors:
            if value in by_tensor and (offset := self._deviations.offset(by_tensor[value], sample)):
                offsets[value] = offset
        return offsets

    def _compile(self, stage: _AdjustableStage) -> CompiledCut:
        if stage.step is None:
            traced, nodes = self._trace[0], set(stage.nodes)
            inputs = ValuesWhere(lambda value: self._is_traced(value) and value.producer not in nodes)
            dtypes = {value: dtype_of(traced[value]) for value in stage.adjustable}
            stage.step = self._compared.side.step(cut_between(inputs, stage.outputs), traced, dtypes)
        return stage.step

    def _is_traced(self, value: Value) -> bool:
        """Whether every sample has the value. A trace leaves out a container where it is empty."""
        return all(value in sample for sample in self._trace)

    def _can_have_offset(self, value: Value) -> bool:
        data = self._trace[0].get(value)
        return isinstance(data, np.ndarray) and self._compared.side.offset_type(dtype_of(data)) is not None

    def _nodes_downstream_of(self, adjustable: set[Value]) -> list[Node]:
        """The only nodes that ever have to run: those that write these tensors or depend on them."""
        sizes_may_change = self._sizes_may_change(adjustable)
        affected = set(adjustable)
        nodes = []
        for node in cut_between(self._compared.samples[0], self._compared.outputs).nodes:
            reads_only_fixed_sizes = node.category == "shape" and not sizes_may_change
            is_unaffected = reads_only_fixed_sizes or affected.isdisjoint(node.reads())
            if not is_unaffected or not affected.isdisjoint(node.writes()):
                affected.update(node.writes())
                nodes.append(node)
        return nodes

    def _sizes_may_change(self, adjustable: set[Value]) -> bool:
        """Whether an offset could change any tensor's shape."""
        if not all(is_float(dtype_of(self._trace[0][value])) for value in adjustable):
            return True
        if any(node.subgraphs or node.category in ("call", "other") for node in self._compared.graph.nodes):
            return True
        model = self._compared.side.model
        return bool(model.dialect.data_dependent_sizes(model))

    def _plan_stages(self, adjustable: set[Value]) -> list[_AdjustableStage]:
        """Divide the nodes into stages whose offsets fit the memory budget."""
        groups: list[list[Node]] = []
        size = 0
        for node in self._schedule.nodes:
            if (
                not groups
                or len(groups[-1]) == _MAX_STAGE_NODES
                or size > self._comparison.budget.stage_bytes
            ):
                groups.append([])
                size = 0
            groups[-1].append(node)
            for value in adjustable.intersection(node.writes()):
                size += max(sample.nbytes(value) for sample in self._trace)

        stages = []
        nodes_done = 0
        for nodes in groups:
            nodes_done += len(nodes)
            written = [value for node in nodes for value in node.writes()]
            needed = [value for value in written if self._schedule.is_needed(value, nodes_done)]
            stages.append(
                _AdjustableStage(
                    nodes,
                    reads={value for node in nodes for value in node.reads()},
                    outputs=[value for value in needed if self._is_traced(value)],
                    adjustable=[value for value in written if value in adjustable],
                )
            )
        return stages
