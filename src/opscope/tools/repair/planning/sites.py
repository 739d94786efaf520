"""The places where a quantized model rounds, each with the remedies that make it round less."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opscope.formats.onnx.operators.operands import operand, stored_numbers
from opscope.graph.model import Node, Value
from opscope.onnx_edit.quantized.activations import Encoding, QuantizedActivation, Range
from opscope.onnx_edit.quantized.weights import Array, QuantizedWeight, dynamic_product
from opscope.runtime.metrics import is_float_array, relative_error
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.onnx.reasons.weights import weight_as_used
from opscope.tools.blame.search.segments import Segments
from opscope.tools.repair.building.candidate import CandidateBuilder
from opscope.tools.repair.planning.ranges import Extent
from opscope.tools.repair.remedy import Remedy

_RANGE_HEADROOM = 1.25
_CLEARLY_BETTER = 3
"""A range is only replaced by one with this many times less error, as few samples may lack its outliers."""


class Option(NamedTuple):
    """A remedy for a site."""

    remedy: Remedy
    error: float
    """The site's error with it."""
    added_bytes: int = 0
    float_layers: int = 0
    """How many layers then compute with floats in place of integers."""


@dataclass(slots=True, eq=False)
class Site:
    """An activation or a weight that is rounded."""

    nodes: list[Node]
    """The nodes in whose segments its rounding shows."""
    error: float
    """The relative error of the tensor itself."""
    options: list[Option] = field(default_factory=list)
    """The cheapest first."""


class SiteFinder:
    """Compares the candidate's activations and weights with the reference's."""

    def __init__(self, segments: Segments, builder: CandidateBuilder) -> None:
        self._segments = segments
        self._builder = builder
        self._counterparts = {
            activation: counterpart
            for activation in builder.activations.values()
            if (counterpart := self._counterpart(activation))
        }

    def with_poor_range(self) -> list[Value]:
        """The reference's tensors whose counterparts seem to have a poor range, on the traced samples."""
        poor = []
        for activation, counterpart in self._counterparts.items():
            extent = Extent()
            for array in self._arrays(counterpart):
                extent = extent.including(array)
            if self._better_range(activation, extent):
                poor.append(counterpart)
        return poor

    def sites(self, extents: Mapping[Value, Extent]) -> Iterator[Site]:
        """`extents` has at least those of `with_poor_range`, over all samples."""
        for activation, counterpart in self._counterparts.items():
            yield self._activation_site(activation, extents.get(counterpart))
        for weight in self._builder.weights.values():
            if original := self._segments.alignment.nodes.get(weight.layer):
                yield from filter(None, [self._weight_site(weight, original)])
                if weight.form == "dynamic":
                    yield from filter(None, [self._dynamic_site(weight, original)])

    def _counterpart(self, activation: QuantizedActivation) -> Value | None:
        """The reference's tensor for what is decoded, which has been through any Relu that the range does."""
        codes, encoder = activation.codes[0], activation.encoders[0]
        decoded = [node.writes()[0] for node in codes.consumers if node.op == "DequantizeLinear"]
        encoded = encoder.inputs[:1] if encoder.op == "QuantizeLinear" else []
        for value in (*decoded, codes, *encoded):
            counterpart = self._segments.counterpart(value) if value else None
            if counterpart and is_float_array(self._segments.reference_trace[0].get(counterpart)):
                return self._after_dropped_clip(counterpart, activation)
        return None

    def _after_dropped_clip(self, counterpart: Value, activation: QuantizedActivation) -> Value:
        """The result of a Relu or Clip that is the tensor's only reader, and that the candidate lacks."""
        readers = counterpart.consumers
        if len(readers) == 1 and self._dropped_clip(readers[0], activation):
            return readers[0].writes()[0]
        return counterpart

    def _dropped_clip(self, node: Node | None, activation: QuantizedActivation) -> Range | None:
        """The bounds of the reference's node, if it is a Relu or Clip whose work the range does instead."""
        if node is None or node.op not in ("Relu", "Clip") or node in self._segments.alignment.nodes.values():
            return None
        bounds = Range(0, math.inf)
        if node.op == "Clip":
            (low,) = stored_numbers(operand(node, 1)) or [node.attributes.get("min", -math.inf)]
            (high,) = stored_numbers(operand(node, 2)) or [node.attributes.get("max", math.inf)]
            bounds = Range(low, high)
        own = activation.encoding.range
        return (
            bounds
            if own.low >= bounds.low - activation.encoding.scale
            and own.high <= bounds.high + activation.encoding.scale
            else None
        )

    def _arrays(self, counterpart: Value) -> Iterator[Array]:
        return (sample[counterpart] for sample in self._segments.reference_trace)

    def _error(self, activation: QuantizedActivation, new_range: Range | None = None) -> float:
        encoding = activation.encoding.covering(new_range) if new_range else activation.encoding
        return max(
            min(1, relative_error(array, encoding.rounded(array), ignore_huge_negatives=True))
            for array in self._arrays(self._counterparts[activation])
        )

    def _better_range(self, activation: QuantizedActivation, extent: Extent) -> tuple[Range, float] | None:
        """A range that is clearly better for values of this extent, and its error."""
        if not extent.peak:
            return None
        own = activation.encoding.range
        low, high = _RANGE_HEADROOM * min(extent.low, 0), _RANGE_HEADROOM * max(extent.high, 0)
        if own.low <= extent.low and extent.high <= own.high and 2 * (high - low) > own.high - own.low:
            return None
        if clip := self._dropped_clip(self._counterparts[activation].producer, activation):
            low, high = max(low, clip.low), min(high, clip.high)
        new_range = Range(float(f"{low:.4g}"), float(f"{high:.4g}"))
        error = self._error(activation, new_range)
        return (new_range, error) if _CLEARLY_BETTER * error < self._error(activation) else None

    def _activation_site(self, activation: QuantizedActivation, extent: Extent | None) -> Site:
        builder, counterpart = self._builder, self._counterparts[activation]
        site = Site([*activation.encoders, *activation.decoders], self._error(activation))
        names = builder.names.labels(activation.encoders[:1])
        clip = self._dropped_clip(counterpart.producer, activation)
        producers = [counterpart.producer] if counterpart.producer else []
        if clip:
            producers = [node for value in producers[0].reads()[:1] if (node := value.producer)] + producers
        readers = [node for node in counterpart.consumers if node.category != "shape"]
        originals = builder.reference_names.labels([*producers, *readers])
        old = activation.encoding.range
        if extent and (better := self._better_range(activation, extent)):
            reason = f"it was {old.low:.3g} to {old.high:.3g}"
            site.options.append(
                Option(Remedy("range", names, originals, better[0], reason=reason), better[1])
            )
        reason = f"rounding changed it by {site.error:.2g}"
        layers = sum(node.category == "layer" for node in readers)
        layers += sum(node.op.startswith("Conv") for node in producers)  # a product may have a float result
        site.options.append(
            Option(Remedy("float_activation", names, originals, clip, reason=reason), 0, 0, layers)
        )
        return site

    def _dynamic_site(self, weight: QuantizedWeight, original: Node) -> Site | None:
        product, value = dynamic_product(weight.layer), operand(original, 0)
        if product is None or value is None or value not in self._segments.reference_trace[0]:
            return None
        errors = []
        for array in self._arrays(value):
            extent = Extent().including(array)
            encoding = Encoding(1, 0, "uint8").covering(Range(extent.low, extent.high))
            errors.append(relative_error(array, encoding.rounded(array)))
        remedy = Remedy(
            "float_activation",
            self._builder.names.labels([weight.layer]),
            self._builder.reference_names.labels([original]),
            reason=f"rounding changed it by {max(errors):.2g}",
        )
        return Site([weight.layer], min(1, max(errors)), [Option(remedy, 0, 0, 1)])

    def _weight_site(self, weight: QuantizedWeight, original: Node) -> Site | None:
        builder, layer = self._builder, weight.layer
        floats = builder.reference_weight(weight, original)
        value = layer.inputs[weight.position]
        if floats is None or value is None or not np.isfinite(floats).all():
            return None
        used = weight_as_used(as_onnx(self._segments.comparison.candidate.side), layer, value)
        if used is None or used.shape != floats.shape:
            return None
        site = Site([layer], relative_error(floats, used))
        error = weight.expected_error(floats)
        if error < 0.9 * site.error:
            remedy = Remedy(
                "more_bits" if weight.bits < 8 else "per_channel",
                builder.names.labels([layer]),
                builder.reference_names.labels([original]),
                reason=f"its error falls from {site.error:.2g} to {error:.2g}",
            )
            site.options.append(Option(remedy, error, weight.added_bytes()))
        return site
