"""The usual comparison, by ONNX Runtime alone: the outputs' L2 error, then the first tensor that differs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxruntime

EXACT, HALF, INTEGERS = 0.01, 0.02, 0.3
"""The L2 tolerances for a rewrite that should change nothing, for float16, and for 8 or 4 bits."""
FALSE_MATCH, FALSE_ALARM, MISS, RIGHT = "false Match", "false alarm", "miss", "right"
"""How a comparison can turn out. A miss is a mismatch with the wrong culprit first."""
LARGEST_SEGMENT = 12
"""A culprit with more nodes than this counts as a miss."""

Sample = Mapping[str, np.ndarray]


def run(
    model: onnx.ModelProto, samples: Sequence[Sample], optimize: bool, tensors: Sequence[str] = ()
) -> list[list[np.ndarray] | None]:
    """Each sample's outputs, or else the named tensors. None where the run fails."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if tensors:
        model = onnx.ModelProto.FromString(model.SerializeToString())
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results: list[list[np.ndarray] | None] = []
    for sample in samples:
        try:
            results.append(
                session.run(None, {given.name: sample[given.name] for given in session.get_inputs()})
            )
        except Exception:  # its exceptions share no base class
            results.append(None)
    return results


def l2_error(expected: np.ndarray, found: np.ndarray) -> float:
    if expected.shape != found.shape:
        return math.inf
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)
    return float(np.nan_to_num(error, nan=math.inf))


def matches(reference: onnx.ModelProto, candidate: onnx.ModelProto, sample: Sample, tolerance: float) -> bool:
    """Whether the outputs agree on one sample, with the runtime's default optimizations."""
    (expected,), (found,) = (run(model, [sample], optimize=True) for model in (reference, candidate))
    return found is not None and max(map(l2_error, expected, found)) <= tolerance


def first_differing(
    reference: onnx.ModelProto, candidate: onnx.ModelProto, sample: Sample, tolerance: float
) -> str | None:
    """The candidate's first node with a result that is beyond the tolerance from its namesake's."""
    names = {name for node in reference.graph.node for name in node.output}
    varying = {value.name for value in candidate.graph.input}
    producers = {}
    for node in candidate.graph.node:
        if not varying.isdisjoint(node.input):
            varying.update(filter(None, node.output))
            producers |= {name: node.name for name in node.output if name and name in names}
    (expected,), (found,) = (run(model, [sample], False, list(producers)) for model in (reference, candidate))
    for node, pair in zip(producers.values(), zip(expected or (), found or ())):
        if l2_error(*pair) > tolerance:
            return node
    return None
