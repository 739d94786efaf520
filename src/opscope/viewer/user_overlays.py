"""A user's own values for nodes, from JSON, CSV or a mapping."""

from __future__ import annotations

import csv
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from opscope.analysis.names import quoted
from opscope.formats.source import Source, decode_text
from opscope.graph.errors import MALFORMED, OpscopeError, flaw
from opscope.graph.model import Model, Node
from opscope.graph.overlay import Overlay
from opscope.viewer.measures import tensor_overlays

Warn = Callable[[str], None]
Columns = dict[str, list[tuple[str, Any]]]


def read_overlays(model: Model, path: str, warn: Warn) -> list[Overlay]:
    source = Source.of_file(path)
    text = decode_text(source.read(0, source.size))
    title = os.path.splitext(os.path.basename(path))[0]
    try:
        if not text.lstrip().startswith(("{", "[")) and not path.lower().endswith(".json"):
            return [named_overlay(model, name, pairs, warn) for name, pairs in _from_csv(text, title).items()]
        parsed = json.loads(text)
        if isinstance(parsed, dict) and "schema" in parsed and "tensors" in parsed:
            return _from_run(model, parsed["tensors"], path)
        return [named_overlay(model, name, pairs, warn) for name, pairs in _from_json(parsed, title).items()]
    except json.JSONDecodeError as error:
        raise OpscopeError(f"the overlay {path} is not valid JSON: {error}") from None
    except (OpscopeError, csv.Error, *MALFORMED) as error:
        raise OpscopeError(f"cannot read the overlay {path}: {flaw(error)}") from None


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
        for name in {node.label, f"{node.op}#{node.id}"}:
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


def _from_json(parsed: Any, title: str) -> Columns:
    """`{node: value}`, `{measure: {node: value}}`, or a list of `{"node": …, measure: value}`."""
    if isinstance(parsed, dict):
        nested = parsed and all(isinstance(held, dict) for held in parsed.values())
        return (
            {name: list(held.items()) for name, held in parsed.items()}
            if nested
            else {title: list(parsed.items())}
        )
    columns: Columns = {}
    for row in parsed:
        key = next((key for key in ("node", "name") if isinstance(row, dict) and key in row), None)
        if key is None:
            raise OpscopeError('each item must be an object such as {"node": "Conv_0", "ms": 1.5}')
        for measure, held in row.items():
            if measure != key and isinstance(held, int | float):
                columns.setdefault(measure, []).append((str(row[key]), held))
    return columns or {title: []}


def _from_csv(text: str, title: str) -> Columns:
    """Names in the first column, and one overlay for each column of numbers. The header is optional."""
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip(" \t,;")]

    def table(separator: str) -> list[list[str]]:
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
        return [row for row in rows if len(row) > 1]  # passes over a title or a comment

    separator = max("\t;,", key=lambda separator: len(table(separator)))
    rows = table(separator)
    if not rows:
        raise OpscopeError("it needs two columns: a node's name, and a number")
    if separator != ",":  # where the separator is no comma, a comma is the decimal mark
        rows = [[row[0], *(cell.replace(",", ".") for cell in row[1:])] for row in rows]

    def is_number(cell: str) -> bool:
        try:
            float(cell)
        except ValueError:
            return False
        return True

    first = next((at for at, row in enumerate(rows) if any(map(is_number, row))), 1)
    above = [row for row in rows[:first] if all(row[1:])]  # titles and notes leave cells empty
    above = [row for row in above if row[0]] or above  # and a row of units has no name
    rows = above[-1:] + rows[first:] or rows
    has_header = not any(map(is_number, rows[0][1:]))
    if has_header and (key := next((at for at, c in enumerate(rows[0]) if c.lower() in ("node", "name")), 0)):
        rows = [[*row[key : key + 1], *row[:key], *row[key + 1 :]] for row in rows]
    width = len(rows[0])
    header = (
        rows.pop(0)
        if has_header
        else ["", *(title if width == 2 else f"{title} {at}" for at in range(1, width))]
    )
    if long := next((row for row in rows if any(row[width:])), None):
        raise OpscopeError(
            f"the row of '{long[0]}' has more than {width} cells. Quote names and numbers that hold a comma"
        )
    header = [f"{name} {at}" if header.count(name) > 1 else name for at, name in enumerate(header)]
    columns = {header[at]: [(row[0], row[at]) for row in rows if at < len(row)] for at in range(1, width)}
    return {
        name: pairs for name, pairs in columns.items() if any(is_number(cell) for _, cell in pairs)
    } or columns
