"""Making a side of a model that another runtime runs, with the inputs and outputs of its partner.

Names and shapes usually leave one way to pair them. Where they leave several, a run decides. The likeliest
gives way only to one that is clearly better, or a fault could be taken for a change of layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import is_float
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.inputs.generate import Range, generate_inputs
from opscope.runtime.inputs.samples import InputSource, complete_sample
from opscope.runtime.metrics import is_float_array
from opscope.runtime.native.adapted import AdaptedSide, Port
from opscope.runtime.native.side import NativeSide
from opscope.runtime.side import OpaqueSide, Side
from opscope.tools.blame.follow.index import RecordingIndex, error_between
from opscope.tools.blame.result import Paired
from opscope.tools.blame.subjects.ports import Ports, by_name, choices

_MAX_COMPARED_TENSORS = 120
_STAGE_BYTES = 200 * 10**6
_AGREEMENT = 0.1
_COARSE_STEP = 0.1
_CLEARLY_BETTER = 5


class ConvertedSubject:
    """Making it runs both models on one sample."""

    def __init__(self, native: NativeSide, partner: Side, source: InputSource) -> None:
        self._native = native
        self._partner = partner
        self.source = source
        """In place of the one given, of which the first sample has been read."""
        self._given = self._first_given()
        graph, own = partner.model.graph, native.model.graph
        input_types = {
            value.name: type_of(self._given[value]) if value in self._given else value.type
            for value in graph.inputs
        }
        input_choices = choices(native, own.inputs, input_types, {})
        inputs = self._choose_inputs(input_choices)
        if source.is_generated and len(inputs) < len(own.inputs):
            ours, theirs = (
                ", ".join(f"{value.name} {value.type}" for value in side.inputs) for side in (own, graph)
            )
            raise OpscopeError(
                f"the models' inputs do not correspond: one takes {theirs}, and the other {ours}"
            )
        output_choices, outputs = self._choose_outputs(inputs)
        own_inputs, own_outputs = _with_own_names(inputs, own.inputs), _with_own_names(outputs, own.outputs)
        self.side = AdaptedSide(native, partner, own_inputs, own_outputs)
        self.pairs = [
            *self._describe("input", inputs, input_choices, own.inputs, graph.inputs),
            *self._describe("output", outputs, output_choices, own.outputs, graph.outputs),
        ]
        self.side.remarks += _layout_remarks("input", inputs, input_choices)
        self.side.remarks += _layout_remarks("output", outputs, output_choices)
        if None not in source.generation.ranges:
            ranges: dict[str | None, Range] = dict(self._coarse_ranges(inputs))
            generation = replace(source.generation, ranges={**ranges, **source.generation.ranges})
            self.source = replace(self.source, generation=generation)

    def _coarse_ranges(self, inputs: Ports) -> Iterator[tuple[str, Range]]:
        """What to generate for an input whose steps are too coarse for 0 to 1, as those of pixels are."""
        for value in self._partner.model.graph.inputs:
            quantization = self.side.input_quantization(value.name) if value.name in inputs else None
            if quantization and quantization.scale > _COARSE_STEP and is_float(value.type.dtype):
                limits = np.iinfo(str(inputs[value.name].value.type.dtype))
                low, high = quantization.decode(np.array([limits.min, limits.max]).clip(-128, 255))
                yield value.name, (float(low), float(high))

    def _first_given(self) -> KnownValues:
        """The user's first sample, as the partner takes it. Empty if there is none."""
        source, model = self.source, self._partner.model
        if source.samples is not None:
            samples = iter(source.samples)
            first = list(islice(samples, 1))
            self.source = replace(source, samples=chain(first, samples))
            source = replace(source, samples=first)
        for named in islice(source.load(model), 1):
            own = {value.name: named[value.name] for value in model.graph.inputs if value.name in named}
            try:
                return complete_sample(model, own, model.graph.inputs, lambda _: None, False)[0]
            except OpscopeError:  # the verdict will say what is wrong with it
                break
        return {}

    def _sample_for(self, inputs: Ports) -> KnownValues:
        """The user's first sample, or else one of the sizes that the converted model has fixed."""
        if self._given:
            return self._given
        model, options = self._partner.model, self.source.generation
        shapes = {}
        for value in model.graph.inputs:
            own = inputs[value.name].other_shape() if value.name in inputs else None
            if own and value.type.shape and len(own) == len(value.type.shape):
                pairs = zip(own, value.type.shape)
                shapes[value.name] = [None if isinstance(dim, int) else size for size, dim in pairs]
        options = replace(options, shapes={**shapes, **options.shapes})
        guess = replace(self._partner.find_guess(model.graph.outputs, options), padded=True)
        return generate_inputs(model, model.graph.inputs, options, guess).values

    def _adapted(self, inputs: Ports, sample: KnownValues) -> tuple[AdaptedSide, KnownValues]:
        """A side with these inputs, and the sample for it."""
        side = AdaptedSide(self._native, self._partner, inputs, {})
        named = {value.name: data for value, data in sample.items()}
        return side, {value: named[value.name] for value in side.model.graph.inputs}

    def _choose_inputs(self, options: Sequence[Ports]) -> Ports:
        """That with which the most inner tensors agree. The outputs would not tell, as they may be broken."""
        if len(options) == 1:
            return options[0]
        counts = list(map(self._count_agreeing, options))
        best = max(counts)
        return options[counts.index(best) if best > counts[0] + (counts[0] > 0) else 0]

    def _count_agreeing(self, inputs: Ports) -> int:
        try:
            sample = self._sample_for(inputs)
            side, given = self._adapted(inputs, sample)
            recording = side.record([], given)
            for value in recording.inputs:
                del recording.tensors[value]
            index = RecordingIndex(recording)
            tensors = islice(filter(is_float_array, self._partners_tensors(sample)), _MAX_COMPARED_TENSORS)
            return sum(distance < _AGREEMENT for data in tensors for distance, _ in index.nearest(data, 1))
        except OpscopeError:
            return -2

    def _partners_tensors(self, sample: KnownValues) -> Iterator[Data]:
        partner = self._partner
        outputs = partner.model.graph.outputs
        if isinstance(partner, OpaqueSide):
            yield from partner.record(outputs, sample).tensors.values()
        else:
            for stage in partner.trace(outputs, [dict(sample)], _STAGE_BYTES):
                yield from stage.values.values()

    def _choose_outputs(self, inputs: Ports) -> tuple[list[Ports], Ports]:
        """The ways to pair the outputs, and the one that is taken."""
        native, theirs = self._native, self._partner.model.graph.outputs
        own = list(dict.fromkeys(native.model.graph.outputs))
        try:
            sample = self._sample_for(inputs)
            side, given = self._adapted(inputs, sample)
            expected = {value.name: data for value, data in zip(theirs, self._partner.run(theirs, sample))}
            actual = dict(zip(own, native.run(own, side.own_inputs(given))))
        except (OpscopeError, ValueError):  # the verdict will say what fails
            options = choices(native, own, {value.name: value.type for value in theirs}, {})
            return options, options[0]

        def error(name: str, port: Port) -> float:
            found = error_between(expected[name], port.to_other(actual[port.value]))
            return min(found, 2) if not math.isnan(found) else 2

        types = {name: type_of(data) for name, data in expected.items()}
        options = choices(native, own, types, {value: type_of(data) for value, data in actual.items()})
        if not native.runner.moves_channels and not any(port.axes for port in inputs.values()):
            options = [{name: port._replace(axes=None) for name, port in ports.items()} for ports in options]
        first = options[0]

        def gain(ports: Ports) -> float:
            """By how much it lowers the errors. 0 unless some output is clearly better."""
            changes = [
                (error(name, first[name]) if name in first else 2, error(name, port))
                for name, port in ports.items()
                if port != first.get(name)
            ]
            if not any(before > _CLEARLY_BETTER * after for before, after in changes):
                return 0
            return sum(min(before, 1) - min(after, 1) for before, after in changes)

        return options, max(options, key=gain)

    def _describe(
        self, kind: str, ports: Ports, options: Sequence[Ports], own: Sequence[Value], theirs: Sequence[Value]
    ) -> Iterator[Paired]:
        others = {value.name: value for value in theirs}
        named = by_name(own, {name: value.type for name, value in others.items()})
        for name, port in ports.items():
            words = ["position"]
            if name in named or name == port.value.name:
                words = ["name"]
            elif port.value is not options[0].get(name, port).value:
                words = ["values"]
            elif len(own) > 1 and [value.type.shape for value in own].count(port.value.type.shape) == 1:
                words = ["shape"]
            words += self._adaptations(kind, port, others[name])
            yield Paired(kind, name, port.value.name, ", ".join(words))

    def _adaptations(self, kind: str, port: Port, other: Value) -> Iterator[str]:
        own = port.value.type
        if port.axes is not None:
            is_channels_last = port.axes == (0, len(port.axes) - 1, *range(1, len(port.axes) - 1))
            yield "channels last" if is_channels_last else f"transposed by {np.argsort(port.axes).tolist()}"
        elif port.shape is not None:
            yield "reshaped"
        if self._native.quantization(port.value) is not None and is_float(other.type.dtype):
            yield f"quantized to {own.dtype}" if kind == "input" else f"dequantized from {own.dtype}"
        elif kind == "input" and own.dtype != other.type.dtype:
            yield f"cast to {own.dtype}"


def _layout_remarks(kind: str, ports: Ports, options: Sequence[Ports]) -> Iterator[str]:
    """A transposition that the shapes do not demand may be a converter's habit, or a fault."""
    for name, port in ports.items():
        if port.axes and any(option.get(name) == Port(port.value) for option in options):
            yield (
                f"The {kind} {name} has the same shape in both models, but is compared with its axes "
                f"in the order {np.argsort(port.axes).tolist()}, as only that fits. "
                "If the converter was not to move them, that is a fault."
            )


def _with_own_names(ports: Ports, values: Sequence[Value]) -> Mapping[str, Port]:
    """The paired tensors by the other model's names, and then the rest by their own."""
    paired = {port.value for port in ports.values()}
    rest = (value for value in values if value not in paired)
    return ports | {value.name + " (converted)" * (value.name in ports): Port(value) for value in rest}
