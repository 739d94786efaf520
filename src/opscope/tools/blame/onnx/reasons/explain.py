"""Saying why a segment differs, as far as that can be told."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.analysis.roles import Role
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.operators.quantized import scale_of_codes
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_integer
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import layout, relative_error
from opscope.runtime.onnx.runner import Runner
from opscope.tools.blame.onnx.reasons.graph import Found, graph_reasons
from opscope.tools.blame.onnx.reasons.ranges import (
    dynamic_range_reason,
    fixed_range_reason,
    narrow_float_reason,
)
from opscope.tools.blame.onnx.reasons.saturation import saturation_reason
from opscope.tools.blame.onnx.reasons.weights import scaled_by
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.segments import Segments

_MOST = 3
_LESS_TELLING = {"missing": 1, "extra": 1, "operator": 1, "folded": 2, "rounding": 3}
"""What may merely be written another way."""
_QUANTIZING_INSIDE = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


class Explainer:
    def __init__(self, segments: Segments, value: Value, theirs: Cut, ours: Cut) -> None:
        """`value` is the segment's worst result; the cuts are its two sides."""
        self._segments, self._value, self._theirs, self._ours = segments, value, theirs, ours
        self.sample, self._expected, self._found, self.given = max(
            (self._results(sample) for sample in range(len(segments.truth))),
            key=lambda results: relative_error(results[1], results[2], spare_masks=True),
        )

    def reasons(self) -> list[tuple[Node | None, Reason]]:
        """The most telling first, each with the candidate's node that it is about."""
        found: list[Found] = []
        for search in (self._in_nodes, self._in_runtime, self._in_values):
            with suppress(OpscopeError, ValueError, IndexError):  # an odd segment still gets its ranking
                found.extend(search())
        told = [(node, reason) for node, reason in found if reason]
        if layout(self._expected) != layout(self._found):
            shapes = [
                list(np.shape(held)) if isinstance(held, np.ndarray) else "another"
                for held in (self._found, self._expected)
            ]
            told.append((None, Reason("shape", f"its result has the shape {shapes[0]}, not {shapes[1]}")))
        told.sort(key=lambda entry: _LESS_TELLING.get(entry[1].kind, 0))
        return told[:_MOST] or [(None, reason) for reason in [self._last_resort()] if reason]

    def _results(self, sample: int) -> tuple[int, Data, Data, dict[Value, Data]]:
        segments, value = self._segments, self._value
        fed = segments.fed(sample)
        given = {source: fed[source] for source in self._theirs.inputs}
        found = segments.numbers(value, self._compute(value, given))
        return sample, segments.truth[sample][segments.pairs[value]], found, given

    def _compute(self, value: Value, given: KnownValues) -> Data:
        return self._segments.side.observed.evaluate([value], given)[value]

    def _in_nodes(self) -> Iterator[Found]:
        return graph_reasons(self._segments, self._ours, self._theirs, self._segments.error(self._value))

    def _in_runtime(self) -> Iterator[Found]:
        segments, value = self._segments, self._value

        def run(runner: Runner) -> list[Data]:
            return [segments.numbers(value, runner.evaluate([value], self.given)[value])]

        yield None, saturation_reason(segments.side.observed, run, [self._expected], [self._found])

    def _made(self) -> list[Value]:
        side = self._segments.side
        return [value for node in self._theirs.nodes if side.varies(node) for value in node.writes()]

    def _narrow_type(self) -> str | None:
        segments = self._segments
        types = (segments.side.narrow_type(v, segments.dtypes.get(v)) for v in (self._value, *self._made()))
        return next(filter(None, types), None)

    def _in_values(self) -> Iterator[Found]:
        segments, truth = self._segments, self._segments.truth[self.sample]
        if not _is_float_array(self._expected) or not isinstance(self._found, np.ndarray):
            return
        if narrow := self._narrow_type():
            around = [*self._ours.inputs, *(value for node in self._ours.nodes for value in node.writes())]
            literals = filter(
                None, (value.graph.dialect.literal(value) for value in (*around, *self._ours.weights))
            )
            seen = [
                *(truth[value] for value in around if value in truth),
                *(w.numpy() for w in literals if w.size < 1 << 24),
            ]
            yield None, narrow_float_reason(narrow, seen, self._expected.astype(np.float32), self._found)
        for node in (node for node in self._theirs.nodes if segments.side.varies(node)):
            given, result = node.inputs[0] if node.inputs else None, node.writes()[0]
            dtype = segments.dtypes.get(result, "")
            if node.op in _QUANTIZING_INSIDE and given:
                yield None, dynamic_range_reason(self._compute(given, self.given))
            elif (
                is_integer(dtype)
                and BITS[dtype] <= 16
                and node.op.startswith("Q")
                and (coding := scale_of_codes(result))
            ):
                # At the segment's end, the range also stands for a Relu that the reference has.
                decoder = self._value.producer
                is_last = result is self._value or (
                    decoder is not None and decoder.op == "DequantizeLinear" and result is decoder.inputs[0]
                )
                if is_last or (given and node.op == "QuantizeLinear"):
                    held = self._expected if is_last or not given else self._compute(given, self.given)
                    what = "its result" if is_last or not given else given.name
                    yield None, fixed_range_reason(what, held, coding, dtype)
            elif node.op == "Cast" and given and self._drops_fractions(node, given):
                yield node, Reason("cast", f"{given.name} is cast to {dtype}")

    def _drops_fractions(self, cast: Node, given: Value) -> bool:
        segments = self._segments
        before, after = (is_float(segments.dtypes.get(v) or v.type.dtype) for v in (given, cast.writes()[0]))
        return before and not after and segments.side.roles.get(cast) is not Role.SHAPE

    def _last_resort(self) -> Reason | None:
        expected, found = self._expected, self._found
        if not _is_float_array(expected) or not _is_float_array(found):
            return None
        if lost := int((~np.isfinite(found) & np.isfinite(expected)).sum()):
            return Reason("non_finite", f"it makes {lost:,} NaN or inf")
        error = relative_error(expected, found, spare_masks=True)
        if (narrow := self._narrow_type()) and error < 0.01:
            return Reason("rounding", f"plain rounding to {narrow}")
        if any(node.category == "quantization" for node in self._theirs.nodes) and error < 0.1:
            return Reason("rounding", "plain rounding to integers")
        if factor := scaled_by(expected, found):
            return Reason("scaled", f"its result is {factor:.3g} times the reference's")
        return None


def _is_float_array(held: Data) -> bool:
    return isinstance(held, np.ndarray) and is_float(dtype_of(held))
