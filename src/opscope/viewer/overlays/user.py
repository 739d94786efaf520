"""A user's own values for nodes, from JSON, CSV or a mapping."""

from __future__ import annotations

import csv
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from opscope.analysis.modules.hierarchy import Module, build_hierarchy
from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed, quote_names
from opscope.base.progress import Warn
from opscope.base.source import Source, decode_text
from opscope.graph.model import Model, Node, Overlay
from opscope.viewer.overlays.built_in import BUILT_IN, TensorRange, range_overlays
from opscope.viewer.overlays.cells import parse_number
from opscope.viewer.overlays.tables import csv_columns, json_columns


def overlays_from_mapping(
    model: Model, columns: Mapping[str, Mapping[str, float]], warn: Warn
) -> list[Overlay]:
    """The overlays in `{title: {node name: value}}`."""
    if not all(isinstance(column, Mapping) for column in columns.values()):
        raise OpscopeError('overlays in memory need a title, as in {"ms": {"Conv_0": 1.5}}')
    names = _Names(model)
    return [_build_overlay(names, title, column.items(), warn) for title, column in columns.items()]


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
    names = _Names(model)
    try:
        if is_json:
            document = json.loads(text)
            if isinstance(document, dict) and "schema" in document and "tensors" in document:
                return _overlays_from_run_report(model, document["tensors"], path)
            columns = json_columns(document, title, names, warn)
        else:
            columns = csv_columns(text, title, names, warn)
        return [_build_overlay(names, name, pairs, warn) for name, pairs in columns.items()]
    except json.JSONDecodeError as error:
        raise OpscopeError(f"the overlay {path} is not valid JSON: {error}") from None
    except (OpscopeError, csv.Error, *MALFORMED_ERRORS) as error:
        raise OpscopeError(f"cannot read the overlay {path}: {describe_malformed(error)}") from None


class _Names:
    """What a name in a user's overlay may mean: a node, else a tensor's producer, else a module."""

    def __init__(self, model: Model) -> None:
        self._model = model
        by_node_name: dict[str, list[Node]] = {}
        by_tensor_name: dict[str, list[Node]] = {}
        for graph in model.graph.walk():
            for node in graph.nodes:
                for name in {node.label, node.id_label}:
                    by_node_name.setdefault(name, []).append(node)
                for value in node.writes():
                    by_tensor_name.setdefault(value.name, []).append(node)
        self.nodes = by_tensor_name | by_node_name

    def __contains__(self, name: object) -> bool:
        return name in self.nodes or self.module(str(name)) is not None

    def module(self, name: str) -> Module | None:
        """The module with this path, in which dots may stand for slashes, as in PyTorch."""
        return self._modules.get(_dotted(name))

    @cached_property
    def _modules(self) -> dict[str, Module]:
        modules = build_hierarchy(self._model.graph).root.walk()
        return {_dotted(module.path): module for module in modules if module.parent is not None}


def _dotted(path: str) -> str:
    return path.strip("/").replace("/", ".")


def _build_overlay(names: _Names, title: str, pairs: Iterable[tuple[str, Any]], warn: Warn) -> Overlay:
    """An overlay from pairs of a name and a value. The values of a repeated name add up."""
    values: dict[Node, float | None] = {}
    module_values: dict[frozenset[Node], float | None] = {}
    unknown_names = []
    name_counts: Counter[str] = Counter()
    for name, cell in pairs:
        number = parse_number(cell, name)
        name_counts[name] += number is not None
        if name in names.nodes:
            for node in names.nodes[name]:
                values[node] = _add(values.get(node), number)
        elif module := names.module(str(name)):
            nodes = frozenset(node for inner in module.walk() for node in inner.nodes)
            module_values[nodes] = _add(module_values.get(nodes), number)
        else:
            unknown_names.append(str(name))
    if not values and not module_values:
        examples = quote_names(unknown_names, 3) or "it is empty"
        raise OpscopeError(f"no name in '{title}' is a node, tensor or module of the model: {examples}")
    if unknown_names:
        warn(f"overlay '{title}' names what the model lacks: {quote_names(unknown_names, 3)}")
    if repeated := [name for name, count in name_counts.items() if count > 1 and name in names]:
        warn(f"overlay '{title}' adds up the values of repeated names: {quote_names(repeated, 3)}")
    if title in BUILT_IN:
        title += " (yours)"
    return Overlay(title, values, module_values=module_values)


def _add(total: float | None, number: float | None) -> float | None:
    return total if number is None else number + (total or 0)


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
