"""A user's own values for nodes, from JSON, CSV or a mapping."""

from __future__ import annotations

import csv
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed, quote_names
from opscope.base.progress import Warn
from opscope.base.source import Source, decode_text
from opscope.graph.model import Model, Node, Overlay
from opscope.viewer.overlays.built_in import TensorRange, range_overlays
from opscope.viewer.overlays.tables import csv_columns, json_columns


def overlays_from_mapping(
    model: Model, columns: Mapping[str, Mapping[str, float]], warn: Warn
) -> list[Overlay]:
    """The overlays in `{title: {node name: value}}`."""
    if not all(isinstance(column, Mapping) for column in columns.values()):
        raise OpscopeError('overlays in memory need a title, as in {"ms": {"Conv_0": 1.5}}')
    return [_build_overlay(model, title, column.items(), warn) for title, column in columns.items()]


def overlays_from_files(model: Model, paths: Iterable[str], warn: Warn) -> list[Overlay]:
    """The overlays in all these files. Those that share a title get their file's path added to it."""
    with_paths = [(overlay, path) for path in paths for overlay in read_overlays(model, path, warn)]
    title_counts = Counter(overlay.name for overlay, _ in with_paths)
    overlays = []
    for overlay, path in with_paths:
        if title_counts[overlay.name] > 1:
            overlay = replace(overlay, name=f"{overlay.name} ({path})")
        overlays.append(overlay)
    return overlays


def read_overlays(model: Model, path: str, warn: Warn) -> list[Overlay]:
    """The overlays in one file: a CSV or JSON table, or the JSON that `run` prints."""
    source = Source.of_file(path)
    text = decode_text(source.read(0, source.size))
    title = os.path.splitext(os.path.basename(path))[0]
    is_json = text.lstrip().startswith(("{", "[")) or path.lower().endswith(".json")
    try:
        if is_json:
            document = json.loads(text)
            if isinstance(document, dict) and "schema" in document and "tensors" in document:
                return _overlays_from_run_report(model, document["tensors"], path)
            columns = json_columns(document, title)
        else:
            columns = csv_columns(text, title)
        return [_build_overlay(model, name, pairs, warn) for name, pairs in columns.items()]
    except json.JSONDecodeError as error:
        raise OpscopeError(f"the overlay {path} is not valid JSON: {error}") from None
    except (OpscopeError, csv.Error, *MALFORMED_ERRORS) as error:
        raise OpscopeError(f"cannot read the overlay {path}: {describe_malformed(error)}") from None


def _build_overlay(model: Model, title: str, pairs: Iterable[tuple[str, Any]], warn: Warn) -> Overlay:
    """An overlay from pairs of a name and a value. The values of a repeated name add up."""
    nodes_by_name = _nodes_by_name(model)
    values: dict[Node, float | None] = {}
    unknown_names = []
    for name, cell in pairs:
        number = _parse_number(cell, name)
        if name not in nodes_by_name:
            unknown_names.append(name)
            continue
        for node in nodes_by_name[name]:
            if number is None:
                values[node] = None
            else:
                values[node] = number + (values.get(node) or 0)
    if not values:
        examples = quote_names(unknown_names, 3) or "it is empty"
        raise OpscopeError(f"no name in '{title}' is a node or tensor of the model: {examples}")
    if unknown_names:
        warn(f"overlay '{title}' names what the model lacks: {quote_names(unknown_names, 3)}")
    return Overlay(title, values)


def _nodes_by_name(model: Model) -> dict[str, list[Node]]:
    """The nodes that each name means. A tensor's name means its producer, unless a node has that name."""
    by_node_name: dict[str, list[Node]] = {}
    by_tensor_name: dict[str, list[Node]] = {}
    for graph in model.graph.walk():
        for node in graph.nodes:
            for name in {node.label, node.id_label}:
                by_node_name.setdefault(name, []).append(node)
            for value in node.writes():
                by_tensor_name.setdefault(value.name, []).append(node)
    return by_tensor_name | by_node_name


def _parse_number(cell: Any, name: str) -> float | None:
    """The number in the cell for `name`. None if the cell is empty or NaN."""
    try:
        if cell in (None, ""):
            return None
        number = float(cell)
    except (TypeError, ValueError, OverflowError):
        raise OpscopeError(f"the value of '{name}', {str(cell)[:40]!r}, is not a number") from None
    if math.isnan(number):
        return None
    return number


def _overlays_from_run_report(model: Model, tensors: list[Mapping[str, Any]], path: str) -> list[Overlay]:
    """The same overlays as a run gives, from the `tensors` in the JSON of an earlier one."""
    producers = {}
    for graph in model.graph.walk():
        for node in graph.nodes:
            for value in node.writes():
                producers[value.name] = node
    ranges = []
    for tensor in tensors:
        producer = producers.get(tensor["name"])
        if producer is not None:
            ranges.append(TensorRange(producer, tensor["min"], tensor["max"], tensor["nan"] + tensor["inf"]))
    if not ranges:
        raise OpscopeError("none of its tensors is one of this model's")
    note = ""
    if len(ranges) < len(producers):
        note = (
            f"The file has only {len(ranges):,} of {len(producers):,} tensors. `run --outputs '*'` has all."
        )
    file_name = os.path.basename(path)
    overlays = range_overlays(ranges, note)
    return [replace(overlay, name=f"{overlay.name} ({file_name})") for overlay in overlays]
