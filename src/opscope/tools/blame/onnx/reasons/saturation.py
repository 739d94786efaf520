"""Telling when the CPU, not the quantization, spoils an 8-bit product.

On x86 without VNNI, ONNX Runtime adds pairs of uint8 by int8 products in 16 bits, which saturate.
It can be told to make the weights unsigned instead, so a run each way shows what that costs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from opscope.formats.onnx.schema import ModelProto
from opscope.formats.onnx.types import CODES
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.editing import new_node
from opscope.onnx_edit.naming import Names
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import relative_error
from opscope.runtime.onnx.backend import backend_for
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.options import BackendOptions
from opscope.tools.blame.result import Reason

_REASON = Reason("saturation", "sums saturate on this CPU without VNNI: use uint8 weights or reduce_range")


def saturation_reason(
    runner: OnnxRunner,
    run: Callable[[OnnxRunner], Sequence[Data]],
    expected: Sequence[Data],
    actual: Sequence[Data],
) -> Reason | None:
    """The reason `saturation`, if that outweighs all else. `run` computes `actual` again with any runner."""
    if runner.options.backend != "onnxruntime" or not cpu_saturates():
        return None
    optimized = replace(runner.options, optimization="all")  # it is an optimizer that changes the weights
    try:
        unsaturated = run(runner.with_options(replace(optimized, unsigned_weights=True)))
        other_error = _error(expected, unsaturated)
        if _error(unsaturated, actual) <= other_error:
            return None
        # The change must come from the unsigned weights, and not from the higher optimization level.
        if _error(unsaturated, run(runner.with_options(optimized))) <= other_error:
            return None
    except FAILURES:
        return None
    return _REASON


def _error(expected: Sequence[Data], actual: Sequence[Data]) -> float:
    return max(
        (relative_error(*pair, ignore_huge_negatives=True) for pair in zip(expected, actual)), default=0
    )


@cache
def cpu_saturates() -> bool:
    """Whether this CPU gets the largest products wrong. Asking spares other CPUs the two runs."""
    feeds = {"a": np.full((4, 4), 255, np.uint8), "b": np.full((4, 4), 127, np.int8)}
    model = ModelProto(ir_version=7)
    model.opset_import.add(version=13)
    model.graph.node.append(new_node("MatMulInteger", list(feeds), "sums"))
    for name, array in feeds.items():
        model.graph.input.add(name=name).type.tensor_type.elem_type = CODES[array.dtype.name]
    model.graph.output.add(name="sums")
    options = BackendOptions(threads=1)
    (sums,) = backend_for(options).compile_draft(Draft(model, Names()), options).run(feeds)
    return bool((sums != 4 * 255 * 127).any())
