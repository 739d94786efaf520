"""Nodes and weights one by one, as terminal text. Names are never shortened here."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from opscope.analysis.summary.listing import GraphListing, LayerInfo, OperandInfo, TensorInfo, WeightInfo
from opscope.analysis.summary.statistics import Statistics
from opscope.render import numbers
from opscope.render.numbers import Formulas, plural
from opscope.render.tensor_lists import type_text
from opscope.render.terminal import Style

_LABEL_WIDTH = 5
"""The width of the word that starts a line, of which `outer` is one of the longest."""
_MIN_LIST_ITEMS = 16
"""How many items of an attribute's list are shown, however few values of tensors are asked for."""


def layer_lines(
    main: GraphListing, functions: Sequence[GraphListing], style: Style, max_values: int
) -> Iterator[str]:
    """Each node of the main graph and then of each function, with its tensors and attributes."""
    formulas = Formulas()
    writer = _LayerWriter(style, formulas, max_values)
    yield ""
    yield style.heading("Layers", "" if main.layers else "none")
    for layer in main.layers:
        yield from writer.layer_lines(layer, indent="  ")
    for function in functions:
        yield ""
        yield style.heading(f"Function {function.name}")
        yield from writer.graph_lines(function, indent="  ")
    for meaning in formulas.legend():
        yield style(f"  where {meaning}", "dim")


def weight_lines(weights: Sequence[WeightInfo], style: Style) -> Iterator[str]:
    """Each weight with its size, its statistics and its first values."""
    yield ""
    yield style.heading("Weight values", plural(len(weights), "tensor") if weights else "none")
    for weight in weights:
        remarks = [numbers.size(weight.bytes)]
        if weight.stored != weight.parameters:
            remarks.append(f"sparse, {weight.stored:,} stored")
        if weight.graph:
            remarks.append(f"in {weight.graph}")
        if weight.location:
            remarks.append(f"in {weight.location}")
        if not weight.used_by:
            remarks.append("read by no node")
        title = f"{style(weight.name, 'heading')}  {style(type_text(weight), 'type')}"
        yield f"  {title}  {style(', '.join(remarks), 'dim')}"

        if weight.statistics is None or weight.values is None:
            yield style(f"    no values: {style.spell(str(weight.problem))}", "bad")
            continue
        if weight.parameters > 1:
            yield f"    {_statistics_text(weight, weight.statistics, style)}"
        if weight.values or not weight.parameters:
            values = numbers.values(weight.values, weight.parameters, is_scalar=weight.shape == ())
            yield style(f"    {values}")


def _statistics_text(weight: WeightInfo, statistics: Statistics, style: Style) -> str:
    figures = {"min": statistics.min, "max": statistics.max, "mean": statistics.mean}
    parts = [f"{style(label, 'dim')} {numbers.number(figure)}" for label, figure in figures.items()]
    zeros = f"{style('zeros', 'dim')} {statistics.zeros:,}"
    if statistics.zeros:
        zeros += f" ({statistics.zeros / weight.parameters:.1%})"
    parts.append(zeros)
    for label, count in (("NaN", statistics.nan), ("inf", statistics.inf)):
        if count:
            parts.append(style(f"{label} {count:,}", "bad"))
        else:
            parts.append(f"{style(label, 'dim')} 0")

    text = "  ".join(parts)
    if weight.dtype == "string":
        return f"lengths: {text}"
    if "complex" in (weight.dtype or ""):
        return f"magnitudes: {text}"
    return text


class _LayerWriter:
    """Writes nodes and the graphs nested in them, with the same letters for symbols throughout."""

    def __init__(self, style: Style, formulas: Formulas, max_values: int) -> None:
        self._style = style
        self._formulas = formulas
        self._max_values = max_values

    def graph_lines(self, graph: GraphListing, indent: str) -> Iterator[str]:
        """A function or a nested graph: its attributes, inputs, nodes and outputs."""
        for name, default in (graph.attributes or {}).items():
            text = name
            if default is not None:
                text += f" = {attribute_text(default, self._max_values)} by default"
            yield self._line(indent, "attr", self._style(text))
        for tensor in graph.inputs:
            yield self._line(indent, "takes", self._tensor_text(tensor))
        for layer in graph.layers:
            yield from self.layer_lines(layer, indent)
        for tensor in graph.outputs:
            yield self._line(indent, "gives", self._tensor_text(tensor))

    def layer_lines(self, layer: LayerInfo, indent: str) -> Iterator[str]:
        """One node: a title, and under it its tensors, attributes, source lines and subgraphs."""
        style = self._style
        op = layer.op
        if layer.domain:
            op = f"{layer.domain}.{op}"
        yield f"{indent}{style(op, 'op')}  {style(layer.name, 'heading')}{self._cost_text(layer)}"

        indent += "  "
        for label, tensors in (("in", layer.inputs), ("outer", layer.captures), ("out", layer.outputs)):
            for tensor in tensors:
                yield self._line(indent, label, self._tensor_text(tensor))
        for name, attribute in (layer.attributes or {}).items():
            if isinstance(attribute, dict) and "graph" in attribute:
                continue  # it is written out below
            text = style(f"{name} = {attribute_text(attribute, self._max_values)}")
            if name in (layer.default_attributes or ()):
                text += style("  the function's default", "dim")
            yield self._line(indent, "attr", text)
        for frame in layer.source or ():
            yield self._line(indent, "from", style(frame, "dim"))
        for graph in layer.subgraphs:
            yield self._line(indent, "graph", style(graph.name))
            yield from self.graph_lines(graph, indent + style("│ ", "dim"))

    def _line(self, indent: str, label: str, text: str) -> str:
        return f"{indent}{self._style(label.ljust(_LABEL_WIDTH), 'dim')} {text}"

    def _cost_text(self, layer: LayerInfo) -> str:
        parts = []
        if layer.macs:
            parts.append(f"{self._formulas.write(layer.macs, numbers.count)} MACs")
        if layer.activation_bytes:
            parts.append(f"{self._formulas.write(layer.activation_bytes, numbers.size)} out")
        if not parts:
            return ""
        return "  " + self._style(", ".join(parts), "dim")

    def _tensor_text(self, tensor: TensorInfo | None) -> str:
        style = self._style
        if tensor is None:
            return style("(omitted)", "dim")
        parts = [style(tensor.name), style(type_text(tensor), "type")]
        if isinstance(tensor, OperandInfo):
            if tensor.values is not None:
                parts.append(style(f"= {numbers.values(tensor.values, 0, is_scalar=tensor.shape == ())}"))
            elif tensor.kind != "tensor":
                parts.append(style(tensor.kind, "dim"))
            if tensor.saved:
                saved_type = TensorInfo("", tensor.saved.dtype, tensor.saved.shape)
                parts += self._saved_texts(tensor, saved_type, tensor.saved.statistics)
        return "  ".join(filter(None, parts))

    def _saved_texts(self, declared: TensorInfo, saved: TensorInfo, statistics: Statistics) -> list[str]:
        """What a saved run had in a tensor: its type if not the declared one, its range, NaN and inf."""
        style = self._style
        low = numbers.number(statistics.min, digits=4)
        high = numbers.number(statistics.max, digits=4)
        mean = numbers.number(statistics.mean, digits=4)
        text = f"{low} to {high}, mean {mean}"
        saved_type = type_text(saved)
        if saved_type != type_text(declared):
            text = f"{saved_type} {text}"
        texts = [style("saved ", "dim") + style(text)]
        if statistics.nan:
            texts.append(style(f"{statistics.nan:,} NaN", "bad"))
        if statistics.inf:
            texts.append(style(f"{statistics.inf:,} inf", "bad"))
        return texts


def attribute_text(attribute: Any, max_values: int) -> str:
    """An attribute on one line. It is given as a listing has it, with a dict for what is no plain value."""
    match attribute:
        case {"reference": name}:
            return f"@{name}"
        case {"type": name} | {"graph": name}:
            return str(name)
        case {"dtype": dtype, "shape": shape, "values": first_values}:
            if first_values is None:
                content = "(no values)"
            else:
                content = numbers.values(first_values, math.prod(shape), is_scalar=shape == ())
            return f"{type_text(TensorInfo('', dtype, shape))} {content}"
        case list():
            max_items = max(max_values, _MIN_LIST_ITEMS)
            items = [attribute_text(item, max_values) for item in attribute[:max_items]]
            if len(attribute) > max_items:
                items.append(f"… {len(attribute):,} in all")
            return f"[{', '.join(items)}]"
        case float():
            return repr(attribute)
    return numbers.number(attribute)
