"""The overlays that every model has: parameters, MACs, and what a run's tensors hold."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from opscope.analysis.scene.boxes import Scene
from opscope.analysis.shapes.costs import node_costs
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.analysis.summary.module_table import weights_by_node
from opscope.base.progress import Warn
from opscope.graph.dtypes import is_float
from opscope.graph.model import Model, Node, Overlay
from opscope.graph.types import format_shape


def parameters(scene: Scene) -> Overlay:
    owned = weights_by_node(scene.model, scene.roles)
    # Not for a control node: its own value would stand for its whole body.
    counts: dict[Node, float | None] = {
        node: sum(weight.size for weight in weights)
        for node, weights in owned.items()
        if node and not node.subgraphs
    }
    return Overlay("Parameters", counts, "sum", "count")


def macs(model: Model, shapes: InputShapes) -> Overlay:
    """Numbers need sizes, so open dimensions get those that `run` would generate."""
    from opscope.runtime.inputs.sizes import Guess, choose_sizes

    given = apply_input_shapes(model.graph.inputs, shapes)
    sizes = choose_sizes(
        {v: held.shape for v, held in given.items() if held.shape is not None}, Guess(length=128)
    )
    types = {value: replace(held, shape=sizes.shapes.get(value)) for value, held in given.items()}
    guessed = [f"{v.name} {format_shape(held.shape or ())}" for v, held in types.items() if held != given[v]]
    inferred = model.dialect.infer_types(model, types)
    values: dict[Node, float | None] = {}
    pending = [model.graph]
    while pending:
        for node, cost in node_costs(pending.pop(), inferred).items():
            if cost.macs:
                values[node] = cost.macs.value
                pending += filter(None, [node.graph.dialect.instance(node) if node.callee else None])
    note = (
        f"For {', '.join(guessed[:3])}{', …' * (len(guessed) > 3)}. `input_shapes=` sets others."
        if guessed
        else ""
    )
    return Overlay("MACs", values, "sum", "count", note)


def run_statistics(model: Model, shapes: InputShapes, input_files: Sequence[str]) -> dict[str, Overlay]:
    from opscope.runtime.inputs.generate import GenerationOptions
    from opscope.runtime.inputs.samples import InputSource, given_samples
    from opscope.runtime.onnx.backend import BackendOptions
    from opscope.runtime.onnx.observing import run_generated
    from opscope.runtime.onnx.runner import Runner
    from opscope.runtime.onnx.tracing import trace_sample
    from opscope.runtime.tensor_report import statistics_of

    runner, graph = Runner(model, BackendOptions()), model.graph
    if input_files:
        samples = given_samples(model, InputSource(files=input_files), graph.inputs, lambda _: None)
    else:
        samples = [
            run_generated(runner, graph.outputs, graph.inputs, GenerationOptions(shapes)).inputs.values
        ]
    seen = [
        (value.producer, statistics_of(held))
        for known in samples
        for results in trace_sample(runner, graph.outputs, known)
        for value, held in results.items()
        if value.producer is not None and is_float(getattr(getattr(held, "dtype", None), "name", None))
    ]
    figures = [(node, found.min, found.max, found.nan + found.inf) for node, found in seen]
    return tensor_overlays(figures, "On the loaded inputs." if input_files else "On generated inputs.")


def saved_overlays(model: Model, path: str, warn: Warn) -> list[Overlay]:
    from opscope.runtime.saved_tensors import saved_tensors

    found = {name: saved.statistics for name, saved in saved_tensors(model, path, warn).items()}
    made = [
        (node, found[v.name])
        for g in model.graph.walk()
        for node in g.nodes
        for v in node.writes()
        if v.name in found
    ]
    figures = [(node, seen.min, seen.max, seen.nan + seen.inf) for node, seen in made]
    overlays = tensor_overlays(
        figures, f"Of the {len(found):,} tensors in {os.path.basename(path)}."
    ).values()
    return [replace(overlay, name=overlay.name.replace("Run", "Saved")) for overlay in overlays]


RUN_OVERLAYS = ("Run: largest magnitude", "Run: NaN and inf")


def tensor_overlays(
    figures: Sequence[tuple[Node, float | None, float | None, int]], note: str
) -> dict[str, Overlay]:
    """From the producer, minimum, maximum and number of non-finite values of each tensor."""
    largest: dict[Node, float | None] = {}
    non_finite: dict[Node, float | None] = {}
    for node, low, high, count in figures:
        largest[node] = max(largest.get(node) or 0, abs(low or 0), abs(high or 0))
        non_finite[node] = (non_finite.get(node) or 0) + count
    overlays = (
        Overlay(RUN_OVERLAYS[0], largest, "max", "number", note),
        Overlay(RUN_OVERLAYS[1], non_finite, "sum", "count", note),
    )
    return {overlay.name: overlay for overlay in overlays}
