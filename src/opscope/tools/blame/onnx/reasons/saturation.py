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
from opscope.runtime.onnx.backend import BackendOptions, backend_for
from opscope.runtime.onnx.runner import Runner
from opscope.tools.blame.result import Reason

_REASON = Reason("saturation", "sums saturate on this CPU without VNNI: use uint8 weights or reduce_range")


def saturation_reason(
    runner: Runner, run: Callable[[Runner], Sequence[Data]], expected: Sequence[Data], found: Sequence[Data]
) -> Reason | None:
    """`run` computes again what was `found`. There is a reason if saturation outweighs all else."""
    if runner.settings.backend != "onnxruntime" or not _cpu_saturates():
        return None
    optimized = replace(runner.settings, optimization="all")  # it is an optimizer that changes the weights
    try:
        exact = run(runner.with_settings(replace(optimized, unsigned_weights=True)))
        rest = _error(expected, exact)
        if _error(exact, found) <= rest:
            return None
        return _REASON if _error(exact, run(runner.with_settings(optimized))) > rest else None
    except FAILURES:
        return None


def _error(expected: Sequence[Data], found: Sequence[Data]) -> float:
    return max((relative_error(*both, spare_masks=True) for both in zip(expected, found)), default=0)


@cache
def _cpu_saturates() -> bool:
    """Spares other CPUs the two runs."""
    feeds = {"a": np.full((4, 4), 255, np.uint8), "b": np.full((4, 4), 127, np.int8)}
    model = ModelProto(ir_version=7)
    model.opset_import.add(version=13)
    model.graph.node.append(new_node("MatMulInteger", list(feeds), "sums"))
    for name, held in feeds.items():
        model.graph.input.add(name=name).type.tensor_type.elem_type = CODES[held.dtype.name]
    model.graph.output.add(name="sums")
    settings = BackendOptions(threads=1)
    (sums,) = backend_for(settings).compile_draft(Draft(model, Names()), settings).run(feeds)
    return bool((sums != 4 * 255 * 127).any())
