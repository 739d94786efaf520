"""The overlays that every model has: parameters, MACs, and the statistics of a run's tensors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opscope.analysis.scene.boxes import Scene
from opscope.analysis.shapes.costs import node_costs
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.analysis.summary.module_table import weights_by_node
from opscope.base.progress import Warn
from opscope.graph.dtypes import is_float
from opscope.graph.model import Model, Node, Overlay, Value
from opscope.graph.types import ValueType, format_shape

PARAMETERS = "Parameters"
MACS = "MACs"
_LARGEST_MAGNITUDE = "Run: largest magnitude"
_NON_FINITE = "Run: NaN and inf"
RUN_OVERLAYS = (_LARGEST_MAGNITUDE, _NON_FINITE)
"""The names of the overlays that need a run of the model."""
BUILT_IN = (PARAMETERS, MACS, *RUN_OVERLAYS)

_MAX_SHAPES_IN_NOTE = 3


class TensorRange(NamedTuple):
    """The range of one tensor's finite elements, and the number of its other elements."""

    producer: Node
    min: float | None
    max: float | None
    non_finite: int


def parameter_overlay(scene: Scene) -> Overlay:
    """The number of parameters that each node computes with."""
    counts: dict[Node, float | None] = {}
    for node, weights in weights_by_node(scene.model, scene.roles).items():
        # Not for a control node: its own value would stand for its whole body.
        if node is not None and not node.subgraphs:
            counts[node] = sum(weight.parameters for weight in weights)
    return Overlay(PARAMETERS, counts, rollup="sum", unit="count")


def mac_overlay(model: Model, shapes: InputShapes) -> Overlay:
    """The multiply-accumulates of each node, also inside the functions that are called."""
    input_types, note = _concrete_input_types(model, shapes)
    types = model.dialect.infer_types(model, input_types)
    macs: dict[Node, float | None] = {}
    pending = [model.graph]
    while pending:
        for node, cost in node_costs(pending.pop(), types).items():
            if not cost.macs:
                continue
            macs[node] = cost.macs.value
            if node.callee is not None and (body := node.graph.dialect.instance(node)) is not None:
                pending.append(body)
    return Overlay(MACS, macs, rollup="sum", unit="count", note=note)


def run_overlays(model: Model, shapes: InputShapes, input_files: Sequence[str]) -> dict[str, Overlay]:
    """Run the model on the files' inputs, or else on generated ones, and return `RUN_OVERLAYS` by name."""
    from opscope.runtime.failures import trace_sample
    from opscope.runtime.inputs.generate import GenerationOptions
    from opscope.runtime.inputs.samples import InputSource, load_user_samples
    from opscope.runtime.observing import run_generated
    from opscope.runtime.onnx.runner import OnnxRunner
    from opscope.runtime.options import BackendOptions
    from opscope.runtime.tensor_report import statistics_of

    runner = OnnxRunner(model, BackendOptions(copies_weights=True))  # a viewer stays open for long
    graph = model.graph
    if input_files:
        samples = load_user_samples(model, InputSource(files=input_files), graph.inputs, lambda _: None)
        note = "On the loaded inputs."
    else:
        run = run_generated(runner, graph.outputs, graph.inputs, GenerationOptions(shapes))
        samples = [run.inputs.values]
        note = "On generated inputs."
    ranges = []
    for sample in samples:
        for results in trace_sample(runner, graph.outputs, sample):
            for value, data in results.items():
                if value.producer is not None and _is_float_array(data):
                    stats = statistics_of(data)
                    ranges.append(TensorRange(value.producer, stats.min, stats.max, stats.nan + stats.inf))
    return {overlay.name: overlay for overlay in range_overlays(ranges, note)}


def saved_tensor_overlays(model: Model, path: str, warn: Warn) -> list[Overlay]:
    """The same overlays as a run gives, from a file of saved tensors."""
    from opscope.runtime.saved_tensors import saved_tensors

    tensors = saved_tensors(model, path, warn)
    ranges = []
    for graph in model.graph.walk():
        for node in graph.nodes:
            for value in node.writes():
                if value.name in tensors:
                    stats = tensors[value.name].statistics
                    ranges.append(TensorRange(node, stats.min, stats.max, stats.nan + stats.inf))
    overlays = range_overlays(ranges, f"Of the {len(tensors):,} tensors in {os.path.basename(path)}.")
    return [replace(overlay, name=overlay.name.replace("Run", "Saved")) for overlay in overlays]


def range_overlays(ranges: Iterable[TensorRange], note: str) -> list[Overlay]:
    """Two overlays: the largest magnitude in each node's outputs, and their count of NaN and inf."""
    largest: dict[Node, float | None] = {}
    non_finite: dict[Node, float | None] = {}
    for node, low, high, count in ranges:
        largest[node] = max(largest.get(node) or 0, abs(low or 0), abs(high or 0))
        non_finite[node] = (non_finite.get(node) or 0) + count
    return [
        Overlay(_LARGEST_MAGNITUDE, largest, rollup="max", unit="number", note=note),
        Overlay(_NON_FINITE, non_finite, rollup="sum", unit="count", note=note),
    ]


def _concrete_input_types(model: Model, shapes: InputShapes) -> tuple[dict[Value, ValueType], str]:
    """The inputs' types with a size for each open dimension, and a note that names the guessed shapes.

    Counting needs sizes, so open dimensions get those that `run` would generate.
    """
    from opscope.runtime.inputs.sizes import Guess, choose_sizes

    declared = apply_input_shapes(model.graph.inputs, shapes)
    declared_shapes = {
        value: value_type.shape for value, value_type in declared.items() if value_type.shape is not None
    }
    sizes = choose_sizes(declared_shapes, Guess(length=128))
    concrete = {}
    guesses = []
    for value, value_type in declared.items():
        shape = sizes.shapes.get(value)
        concrete[value] = replace(value_type, shape=shape)
        if concrete[value] != value_type:
            guesses.append(f"{value.name} {format_shape(shape or ())}")
    if not guesses:
        return concrete, ""
    if len(guesses) > _MAX_SHAPES_IN_NOTE:
        guesses = [*guesses[:_MAX_SHAPES_IN_NOTE], "…"]
    return concrete, f"For {', '.join(guesses)}. `input_shapes=` sets others."


def _is_float_array(data: object) -> bool:
    dtype = getattr(data, "dtype", None)  # a sequence, a map or an empty optional has none
    return is_float(getattr(dtype, "name", None))
