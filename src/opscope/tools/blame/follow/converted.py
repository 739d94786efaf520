"""The nodes of a converted model that a segment stands for, and why they give another result."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from opscope.graph.model import Node, Value
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, is_float_array
from opscope.runtime.native.side import NativeSide
from opscope.runtime.side import Side
from opscope.tools.blame.follow.evidence import Evidence
from opscope.tools.blame.follow.follower import nodes_back_to
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.result import Reason

_EXPLAINED = 4
"""A reason must make the error this many times smaller."""
_MAX_PERMUTED_RANK = 4
_MIN_WEIGHT_SIZE = 4
_FEW_LEVELS = 24
_BEYOND_ROUNDING = 0.2


class ConvertedPart(NamedTuple):
    """The converted model's half of a segment."""

    side: NativeSide
    nodes: list[Node]
    """The one that matters most is first."""
    is_missing: bool
    """Whether it has nothing for the segment. Then `nodes` has the one before that place."""


def converted_part(
    side: NativeSide, results: Sequence[Value], paired: Collection[Value], inputs: Sequence[Value]
) -> ConvertedPart:
    """The nodes that compute these tensors from the nearest paired ones. `inputs` are the segment's own."""
    own = set(results).difference(inputs)
    nodes = list(
        filter(side.varies, nodes_back_to(lambda value: value in paired and value not in own, results))
    )
    if not nodes:
        beside = [
            node for value in results for node in ([value.producer] if value.producer else value.consumers)
        ]
        return ConvertedPart(side, beside[:1], is_missing=True)
    passing = ("layout", "conversion", "quantization", "shape")
    main = max(reversed(nodes), key=lambda node: (node.category == "layer", node.category not in passing))
    return ConvertedPart(side, [main, *(node for node in nodes if node is not main)], is_missing=False)


def converted_reasons(evidence: Evidence, part: ConvertedPart) -> list[Reason]:
    """What the two results and the two sides' weights tell."""
    expected, actual = evidence.recorded, evidence.computed
    this, other = "the reference", "the candidate"
    if evidence.is_reference:
        expected, actual, this, other = actual, expected, other, this
    if part.is_missing:
        ops = ", ".join(node.op for node in evidence.main_nodes)
        return [Reason("operator", f"{this} has nothing for {other}'s {ops}")]
    if not (is_float_array(expected) and is_float_array(actual)) or expected.shape != actual.shape:
        return []
    expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    if not expected.size or not (np.isfinite(expected).all() and np.isfinite(actual).all()):
        return []
    in_result = list(islice(_reasons_in_result(expected, actual), 1))
    is_about_range = any(reason.kind in ("clipping", "rounding") for reason in in_result)
    if is_about_range or not evidence.is_reference:
        return in_result
    error = error_between(expected, actual)
    in_weights = list(islice(_weight_reasons(evidence, part, error), 1))
    return in_weights or in_result or (_extra_operators(evidence, part) if error > _BEYOND_ROUNDING else [])


def _extra_operators(evidence: Evidence, part: ConvertedPart) -> list[Reason]:
    """The candidate's operators of a kind that the reference's segment lacks and no conversion needs."""
    usual = {node.category for node in evidence.cut.nodes} | {"conversion", "quantization", "shape", "math"}
    extra = [node.op for node in part.nodes if node.category not in usual and "pad" not in node.op.lower()]
    if not extra or len(extra) == len(part.nodes):
        return []
    return [Reason("extra", f"the candidate also has {', '.join(dict.fromkeys(extra))} here")]


def _reasons_in_result(expected: Array, actual: Array) -> Iterator[Reason]:
    error = float(np.linalg.norm(actual - expected))

    def explains(guess: Array, target: Array) -> bool:
        return _EXPLAINED * float(np.linalg.norm(target - guess)) < error

    def span(data: Array) -> str:
        return f"{data.min():.3g} to {data.max():.3g}"

    def is_clipped(data: Array, source: Array) -> bool:
        at_ends = np.count_nonzero((data == data.min()) | (data == data.max()))
        beyond = np.count_nonzero((source < data.min()) | (source > data.max()))
        return bool(2 * at_ends >= beyond) and explains(source.clip(data.min(), data.max()), data)

    if is_clipped(actual, expected):
        yield Reason(
            "clipping", f"its result is clipped to {span(actual)}, and the reference's spans {span(expected)}"
        )
    if is_clipped(expected, actual):
        yield Reason(
            "operator",
            f"the reference's result is clipped to {span(expected)}, and its own spans {span(actual)}",
        )
    levels = np.unique(actual)
    if 1 < len(levels) < min(_FEW_LEVELS, len(np.unique(expected)) / 4):
        step = float(np.diff(levels).min())
        if np.abs(actual - expected).max() < 1.5 * step:
            yield Reason(
                "rounding",
                f"its range is so wide that the result has only {len(levels)} levels, {step:.3g} apart",
            )
    shift = float((actual - expected).mean())
    if expected.size > 8 and explains(expected + shift, actual):
        yield Reason(
            "constant", f"its result is the reference's {'plus' if shift > 0 else 'minus'} {abs(shift):.3g}"
        )
    for axis in (axis for axis, size in enumerate(expected.shape) if 1 < size <= expected.size / 8):
        others = tuple(other for other in range(expected.ndim) if other != axis)
        if explains(expected + (actual - expected).mean(others, keepdims=True), actual):
            yield Reason(
                "weight", f"each index of axis {axis} is shifted by its own amount, as by a wrong bias"
            )


def _weight_reasons(evidence: Evidence, part: ConvertedPart, local_error: float) -> Iterator[Reason]:
    """Converters transpose weights, so they are compared in any order of axes."""
    if len(evidence.main_nodes) > 1 and any(node.category == "normalization" for node in evidence.main_nodes):
        return  # folded into the weight, which then rightly differs
    if _has_factor(part.nodes) != _has_factor(evidence.main_nodes):
        return  # likewise, or moved out of it, as SmoothQuant does
    try:
        ours = {value: part.side.runner.real_constant(value) for value in _constants(part.side, part.nodes)}
        theirs = _reference_constants(evidence)
    except FAILURES:
        return
    for value, weight in ours.items():
        alike = [other for other in theirs if is_float_array(other) and other.size == weight.size]
        if not is_float_array(weight) or weight.size < _MIN_WEIGHT_SIZE or not alike:
            continue
        error = min(error_between(other.ravel(), form.ravel()) for other in alike for form in _forms(weight))
        if error < max(0.02, local_error / 4):
            sizes = weight.squeeze().shape
            if len(part.nodes) <= 2 and local_error > 0.5 and len(sizes) > 1 and len(set(sizes)) == 1:
                yield Reason(
                    "weight",
                    f"{value.name} is square and has the reference's values, so it may be transposed",
                )
        elif min(error_between(np.sort(other, None), np.sort(weight, None)) for other in alike) < min(
            0.02, error / 10
        ):
            yield Reason("weight", f"{value.name} has the reference's values in another order")
        else:
            yield Reason("weight", f"{value.name} differs from the reference's weight by {error:.0%}")


def _has_factor(nodes: Sequence[Node]) -> bool:
    return any(node.op.lower() in ("mul", "multiply", "div", "divide") for node in nodes)


def _reference_constants(evidence: Evidence) -> list[Array]:
    if evidence.own_part is not None:
        steps = (evidence.own_part.recording.steps[node] for node in evidence.own_part.nodes)
        return [fetch() for step in steps for fetch in step.weights.values()]
    side = evidence.side
    constants = _constants(side, evidence.cut.nodes)
    if isinstance(side, NativeSide):
        return list(map(side.runner.real_constant, constants))
    return list(side.evaluate(constants, {}).values())


def _constants(side: Side, nodes: Sequence[Node]) -> list[Value]:
    operands = dict.fromkeys(value for node in nodes if side.varies(node) for value in node.reads())
    return [
        value for value in operands if value.is_stored or (value.producer and not side.varies(value.producer))
    ]


def _forms(weight: Array) -> Iterator[Array]:
    weight = weight.squeeze()
    if weight.ndim > _MAX_PERMUTED_RANK:
        yield weight
    else:
        yield from map(weight.transpose, permutations(range(weight.ndim)))
