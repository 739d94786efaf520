"""Saying why a segment differs, as far as that can be told."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.analysis.outline import Outline, Step, weight_behind
from opscope.debug.distance import layout, relative_error
from opscope.debug.findings import Reason
from opscope.debug.node_reasons import attribute_reasons, operand_reason, structure_reason
from opscope.debug.range_reasons import dynamic_range_reason, fixed_range_reason, narrow_float_reason
from opscope.debug.segments import Segments
from opscope.debug.weight_reasons import compare_weights, scaled_by, stored_bits, weight_as_used
from opscope.formats.onnx.operands import int_attribute
from opscope.formats.onnx.quantized import scale_of_codes
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_integer
from opscope.graph.errors import OpscopeError
from opscope.graph.model import Node, Value
from opscope.runtime.backends.interface import Data
from opscope.runtime.runner import Known

_MOST = 3
_FOLDED_INTO_WEIGHTS = ("BatchNormalization", "Div", "Mul")
_QUANTIZING_INSIDE = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")

Found = tuple[Node | None, Reason | None]


class Explainer:
    def __init__(self, segments: Segments, value: Value, theirs: Cut, ours: Cut) -> None:
        """`value` is the segment's worst result; the cuts are its two sides."""
        self._segments, self._value, self._theirs, self._ours = segments, value, theirs, ours
        self._first, self._second = segments.alignment.first, segments.alignment.second
        self.sample, self._expected, self._found, self.given = max(
            (self._results(sample) for sample in range(len(segments.truth))),
            key=lambda results: relative_error(results[1], results[2], spare_masks=True),
        )

    def reasons(self) -> list[tuple[Node | None, Reason]]:
        """The most telling first, each with the candidate's node that it is about."""
        found: list[Found] = []
        for search in (self._in_nodes, self._in_values):
            with suppress(OpscopeError, ValueError, IndexError):  # an odd segment still gets its ranking
                found.extend(search())
        told = [(node, reason) for node, reason in found if reason]
        if layout(self._expected) != layout(self._found):
            shapes = [
                list(np.shape(held)) if isinstance(held, np.ndarray) else "another"
                for held in (self._found, self._expected)
            ]
            told.append((None, Reason("shape", f"its result has the shape {shapes[0]}, not {shapes[1]}")))
        # What is merely written another way matters least.
        told.sort(
            key=lambda entry: (
                (entry[1].kind in ("missing", "extra", "operator")) + 2 * (entry[1].kind == "rounding")
            )
        )
        return told[:_MOST] or [(None, reason) for reason in [self._last_resort()] if reason]

    def _results(self, sample: int) -> tuple[int, Data, Data, dict[Value, Data]]:
        segments, value = self._segments, self._value
        fed = segments.fed(sample)
        given = {source: fed[source] for source in self._theirs.inputs}
        found = segments.numbers(value, self._compute(value, given))
        return sample, segments.truth[sample][segments.pairs[value]], found, given

    def _compute(self, value: Value, given: Known) -> Data:
        return self._segments.side.observed.evaluate([value], given)[value]

    def _in_nodes(self) -> Iterator[Found]:
        ours = [self._first.steps[node] for node in self._ours.nodes if node in self._first.steps]
        theirs = [self._second.steps[node] for node in self._theirs.nodes if node in self._second.steps]
        ours, theirs = ([s for s in side if s.node.category != "shape"] for side in (ours, theirs))
        twins = [(a, b) for b in theirs for a in ours if self._segments.alignment.nodes.get(b.node) is a.node]
        left = (
            [a for a in ours if all(a is not t[0] for t in twins)],
            [b for b in theirs if all(b is not t[1] for t in twins)],
        )
        if [step.op for step in left[0]] == [step.op for step in left[1]]:
            twins, left = [*twins, *zip(*left)], ([], [])
        is_absorbed = [a.op for a in left[0]] in (["Relu"], ["Clip"]) and any(
            map(scale_of_codes, self._made())
        )
        if not is_absorbed:
            yield (
                (left[1][-1].node if left[1] else None),
                structure_reason(*([s.node for s in side] for side in left)),
            )
        opsets = [
            p.side.model.opsets.get(p.side.model.default_domain or "", 0)
            for p in (self._segments.case.reference, self._segments.case.candidate)
        ]
        for a, b in twins:
            yield from (
                (b.node, reason) for reason in attribute_reasons(a.node, b.node, (opsets[0], opsets[1]))
            )
            if not any(left):
                yield (
                    b.node,
                    operand_reason(
                        a.op, _operands(self._first, a), _operands(self._second, b), self._partner
                    ),
                )
            if not any(step.op in _FOLDED_INTO_WEIGHTS for side in left for step in side):
                yield from self._in_weights(a, b)

    def _partner(self, source: Value) -> Value | None:
        segments = self._segments
        readers = (step for step in self._second.readers.get(source, ()) if step.node in self._theirs.nodes)
        forms = [v for step in readers for v, s in zip(step.operands, step.sources) if s is source]
        partner = segments.case.inputs.get(source) or next(filter(None, map(segments.pairs.get, forms)), None)
        return partner and self._first.source(partner)

    def _in_weights(self, a: Step, b: Step) -> Iterator[Found]:
        case = self._segments.case
        for original, converted in (
            zip(a.stored, b.stored) if case.reference.side.model is not case.candidate.side.model else ()
        ):
            ours = weight_as_used(case.reference.side, a.node, original)
            theirs = weight_as_used(case.candidate.side, b.node, converted)
            if ours is None or theirs is None:
                continue
            if (
                ours.ndim == 2
                and a.node.op != b.node.op
                and int_attribute(a.node, "transB") != int_attribute(b.node, "transB")
            ):
                theirs = theirs.T
            stored = weight_behind(converted)
            name = stored.name if stored and stored.name else converted.name
            yield (
                b.node,
                compare_weights(
                    name, ours, theirs, stored_bits(b.node, converted), self._segments.error(self._value)
                ),
            )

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
                is_last = result is self._value or result in (
                    self._value.producer.inputs if self._value.producer else ()
                )
                if is_last or (given and node.op == "QuantizeLinear"):
                    held = self._expected if is_last or not given else self._compute(given, self.given)
                    yield None, fixed_range_reason(held, coding, dtype)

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


def _operands(outline: Outline, step: Step) -> list[Value | None]:
    given = step.node.graph.dialect.plain(step.node).operands
    return [None if value in step.stored else outline.source(value) for value in given if value]


def _is_float_array(held: Data) -> bool:
    return isinstance(held, np.ndarray) and is_float(dtype_of(held))
