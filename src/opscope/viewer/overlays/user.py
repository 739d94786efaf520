"""A user's own values for nodes, from JSON, CSV or a mapping."""

from __future__ import annotations

import csv
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed, quoted
from opscope.base.progress import Warn
from opscope.base.source import Source, decode_text
from opscope.graph.model import Model, Node, Overlay
from opscope.viewer.overlays.built_in import tensor_overlays
from opscope.viewer.overlays.tables import csv_columns, json_columns


def read_overlays(model: Model, path: str, warn: Warn) -> list[Overlay]:
    source = Source.of_file(path)
    text = decode_text(source.read(0, source.size))
    title = os.path.splitext(os.path.basename(path))[0]
    try:
        if not text.lstrip().startswith(("{", "[")) and not path.lower().endswith(".json"):
            return [
                named_overlay(model, name, pairs, warn) for name, pairs in csv_columns(text, title).items()
            ]
        parsed = json.loads(text)
        if isinstance(parsed, dict) and "schema" in parsed and "tensors" in parsed:
            return _from_run(model, parsed["tensors"], path)
        return [
            named_overlay(model, name, pairs, warn) for name, pairs in json_columns(parsed, title).items()
        ]
    except json.JSONDecodeError as error:
        raise OpscopeError(f"the overlay {path} is not valid JSON: {error}") from None
    except (OpscopeError, csv.Error, *MALFORMED) as error:
        raise OpscopeError(f"cannot read the overlay {path}: {describe_malformed(error)}") from None


def named_overlay(model: Model, title: str, pairs: Iterable[tuple[str, Any]], warn: Warn) -> Overlay:
    """Names are nodes', or else tensors', which stand for their producers. A repeated name adds up."""
    nodes = _nodes_by_name(model)
    values: dict[Node, float | None] = {}
    unknown = []
    for name, held in pairs:
        figure = _number(held, name)
        unknown += [name] * (name not in nodes)
        for node in nodes.get(name, ()):
            values[node] = figure if figure is None else figure + (values.get(node) or 0)
    if not values:
        raise OpscopeError(
            f"no name in '{title}' is a node or tensor of the model: {quoted(unknown, 3) or 'it is empty'}"
        )
    if unknown:
        warn(f"overlay '{title}' names what the model lacks: {quoted(unknown, 3)}")
    return Overlay(title, values)


def _nodes_by_name(model: Model) -> dict[str, list[Node]]:
    by_node: dict[str, list[Node]] = {}
    by_tensor: dict[str, list[Node]] = {}
    for node in (node for graph in model.graph.walk() for node in graph.nodes):
        for name in {node.label, node.numbered}:
            by_node.setdefault(name, []).append(node)
        for value in node.writes():
            by_tensor.setdefault(value.name, []).append(node)
    return by_tensor | by_node


def _number(held: Any, name: str) -> float | None:
    try:
        figure = None if held in (None, "") else float(held)
    except (TypeError, ValueError, OverflowError):
        raise OpscopeError(f"the value of '{name}', {str(held)[:40]!r}, is not a number") from None
    return None if figure is None or math.isnan(figure) else figure


def _from_run(model: Model, tensors: list[Mapping[str, Any]], path: str) -> list[Overlay]:
    producers = {v.name: node for graph in model.graph.walk() for node in graph.nodes for v in node.writes()}
    figures = [
        (producers[t["name"]], t["min"], t["max"], t["nan"] + t["inf"])
        for t in tensors
        if t["name"] in producers
    ]
    if not figures:
        raise OpscopeError("none of its tensors is one of this model's")
    name = os.path.basename(path)
    note = f"The file has only {len(figures):,} of {len(producers):,} tensors. `run --outputs '*'` has all."
    overlays = tensor_overlays(figures, note if len(figures) < len(producers) else "").values()
    return [replace(overlay, name=f"{overlay.name} ({name})") for overlay in overlays]
