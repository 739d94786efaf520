"""Nodes and weights one by one, as terminal text. Names are never shortened here."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opscope.analysis.summary.listing import GraphListing, LayerInfo, OperandInfo, TensorInfo, WeightInfo
from opscope.analysis.summary.statistics import Statistics
from opscope.render import numbers
from opscope.render.numbers import Formulas, plural
from opscope.render.tensor_lists import type_text
from opscope.render.terminal import Style


def layer_lines(
    main: GraphListing, functions: Sequence[GraphListing], style: Style, max_values: int
) -> Iterator[str]:
    writer = _LayerWriter(style, Formulas(), max_values)
    yield ""
    yield style.heading("Layers", "" if main.layers else "none")
    for layer in main.layers:
        yield from writer.layer(layer, "  ")
    for function in functions:
        yield ""
        yield style.heading(f"Function {function.name}")
        yield from writer.graph(function, "  ")
    yield from (style(f"  where {meaning}", "dim") for meaning in writer.formulas.legend())


def weight_lines(weights: Sequence[WeightInfo], style: Style) -> Iterator[str]:
    yield ""
    yield style.heading("Weight values", plural(len(weights), "tensor") if weights else "none")
    for weight in weights:
        remarks = [numbers.size(weight.bytes)]
        remarks += [f"sparse, {weight.stored:,} stored"] * (weight.stored != weight.parameters)
        remarks += [f"in {place}" for place in (weight.graph, weight.location) if place]
        remarks += ["read by no node"] * (not weight.used_by)
        title = f"{style(weight.name, 'heading')}  {style(type_text(weight), 'type')}"
        yield f"  {title}  {style(', '.join(remarks), 'dim')}"
        if weight.statistics is None or weight.values is None:
            yield style(f"    no values: {style.spell(str(weight.problem))}", "bad")
            continue
        if weight.parameters > 1:
            yield f"    {_statistics(weight, weight.statistics, style)}"
        if weight.values or not weight.parameters:
            yield style(f"    {numbers.values(weight.values, weight.parameters, weight.shape == ())}")


def _statistics(weight: WeightInfo, found: Statistics, style: Style) -> str:
    of = (
        "lengths: "
        if weight.dtype == "string"
        else "magnitudes: "
        if "complex" in (weight.dtype or "")
        else ""
    )
    figures = {"min": found.min, "max": found.max, "mean": found.mean}
    parts = [f"{style(label, 'dim')} {numbers.number(figure)}" for label, figure in figures.items()]
    share = f" ({found.zeros / weight.parameters:.1%})" if found.zeros else ""
    parts.append(f"{style('zeros', 'dim')} {found.zeros:,}{share}")
    for label, number in (("NaN", found.nan), ("inf", found.inf)):
        parts.append(style(f"{label} {number:,}", "bad") if number else f"{style(label, 'dim')} 0")
    return of + "  ".join(parts)


@dataclass(frozen=True, slots=True)
class _LayerWriter:
    style: Style
    formulas: Formulas
    max_values: int

    def graph(self, graph: GraphListing, indent: str) -> Iterator[str]:
        for name, default in (graph.attributes or {}).items():
            stated = "" if default is None else f" = {attribute_text(default, self.max_values)} by default"
            yield self._line(indent, "attr", self.style(name + stated))
        yield from (self._line(indent, "takes", self._tensor(tensor)) for tensor in graph.inputs)
        for layer in graph.layers:
            yield from self.layer(layer, indent)
        yield from (self._line(indent, "gives", self._tensor(tensor)) for tensor in graph.outputs)

    def layer(self, layer: LayerInfo, indent: str) -> Iterator[str]:
        style = self.style
        op = f"{layer.domain}.{layer.op}" if layer.domain else layer.op
        yield f"{indent}{style(op, 'op')}  {style(layer.name, 'heading')}{self._cost(layer)}"
        indent += "  "
        for label, tensors in (("in", layer.inputs), ("outer", layer.captures), ("out", layer.outputs)):
            yield from (self._line(indent, label, self._tensor(tensor)) for tensor in tensors)
        for name, held in (layer.attributes or {}).items():
            if not (isinstance(held, dict) and "graph" in held):
                default = style("  the function's default", "dim") * (
                    name in (layer.default_attributes or ())
                )
                yield self._line(
                    indent, "attr", style(f"{name} = {attribute_text(held, self.max_values)}") + default
                )
        yield from (self._line(indent, "from", style(frame, "dim")) for frame in layer.source or ())
        for graph in layer.subgraphs:
            yield self._line(indent, "graph", style(graph.name))
            yield from self.graph(graph, indent + style("│ ", "dim"))

    def _line(self, indent: str, label: str, text: str) -> str:
        return f"{indent}{self.style(label.ljust(5), 'dim')} {text}"

    def _cost(self, layer: LayerInfo) -> str:
        parts = []
        if layer.macs:
            parts.append(f"{self.formulas.write(layer.macs, numbers.count)} MACs")
        if layer.activation_bytes:
            parts.append(f"{self.formulas.write(layer.activation_bytes, numbers.size)} out")
        return "  " + self.style(", ".join(parts), "dim") if parts else ""

    def _tensor(self, tensor: TensorInfo | None) -> str:
        style = self.style
        if tensor is None:
            return style("(omitted)", "dim")
        parts = [style(tensor.name), style(type_text(tensor), "type")]
        if isinstance(tensor, OperandInfo) and tensor.values is not None:
            parts.append(style(f"= {numbers.values(tensor.values, 0, tensor.shape == ())}"))
        elif isinstance(tensor, OperandInfo) and tensor.kind != "tensor":
            parts.append(style(tensor.kind, "dim"))
        if isinstance(tensor, OperandInfo) and (saved := tensor.saved):
            found = saved.statistics
            seen = type_text(TensorInfo("", saved.dtype, saved.shape))
            low, high, mean = (numbers.number(figure, 4) for figure in (found.min, found.max, found.mean))
            parts.append(
                style("saved ", "dim")
                + style(f"{seen} " * (seen != type_text(tensor)) + f"{low} to {high}, mean {mean}")
            )
            parts += [
                style(f"{n:,} {kind}", "bad") for n, kind in ((found.nan, "NaN"), (found.inf, "inf")) if n
            ]
        return "  ".join(filter(None, parts))


def attribute_text(held: Any, max_values: int) -> str:
    match held:
        case {"reference": name}:
            return f"@{name}"
        case {"type": name} | {"graph": name}:
            return str(name)
        case {"dtype": dtype, "shape": shape, "values": first}:
            content = "(no values)" if first is None else numbers.values(first, math.prod(shape), shape == ())
            return f"{type_text(TensorInfo('', dtype, shape))} {content}"
        case list():
            most = max(max_values, 16)
            rest = [f"… {len(held):,} in all"] * (len(held) > most)
            return "[" + ", ".join([*(attribute_text(item, max_values) for item in held[:most]), *rest]) + "]"
        case float():
            return repr(held)
    return numbers.number(held)
