"""Reading a `.pt2` archive: a graph in JSON, and each weight's storage as a member of its own."""

from __future__ import annotations

import json
import re
import zipfile
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.damage import damage_reported
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import add_weight, link_graph
from opscope.formats.lazy_weights import missing_weight
from opscope.formats.pt2.graphs import GraphReader, Pt2Dialect, names_in
from opscope.formats.pt2.tensors import KIND, ZIP_ERRORS, Archive
from opscope.formats.unsupported import zip_names
from opscope.graph.model import Graph, Model, Value
from opscope.graph.weights import Weight

_STORED_KINDS = ("parameter", "buffer", "tensor_constant")


def sniff(source: Source, head: bytes) -> bool:
    """Whether it is a zip archive with the members of one."""
    members = rb"/archive_format|/data/weights/weight_0|/models/[^/]*\.json"
    return head.startswith(b"PK\x03\x04") and re.search(members, zip_names(source, head)) is not None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read the archive's first program."""
    with source.open() as file, damage_reported(source, KIND, *ZIP_ERRORS):
        archive = Archive(source, zipfile.ZipFile(file))
        names = [match[1] for path in archive.members if (match := re.fullmatch(r"models/(.*)\.json", path))]
        if all(member.header_offset for member in archive.members.values()):
            raise ValueError("it is cut short")  # and zipfile has found an archive inside it
        if not names:
            raise OpscopeError(f"{source.name} holds no exported program, as one from AOTInductor does not")
        model = _read_program(source, archive, names[0])
    if names[1:]:
        model.warnings.append(f"only the first of its {len(names)} programs is shown, '{names[0]}'")
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """An exported program has to be saved first."""
    return None


def _read_program(source: Source, archive: Archive, name: str) -> Model:
    program = archive.read_json(f"models/{name}.json")
    module, dialect = program["graph_module"], Pt2Dialect([source.path])
    graph = Graph(name, dialect, origin=None)
    model = Model("pt2", graph, path=source.name if source.path else None, file_size=source.size)
    reader = GraphReader(dialect, graph, module["graph"])
    _add_inputs(model, reader, module["signature"]["input_specs"], archive)
    reader.read_nodes()

    mutations = []
    for spec in module["signature"]["output_specs"]:
        ((kind, details),) = spec.items()
        values = reader.operands(details["arg"])
        if kind.endswith("mutation"):
            target = next(text for key, text in details.items() if key.endswith("_name"))
            mutations += [{"tensor": str(target), "becomes": value.name} for value in values]
        elif kind != "token":
            graph.outputs += values
    link_graph(graph)

    version = program["schema_version"]
    model.format_version = f"schema {version['major']}.{version['minor']}"
    model.producer = f"torch {program.get('torch_version', '')}".strip()
    model.opsets = {str(domain): int(number) for domain, number in program["opset_version"].items()}
    model.default_domain = "aten"
    ranges = [
        {"size": symbol, "from": str(limits["min_val"] or 0), "to": str(limits["max_val"] or "any")}
        for symbol, limits in program["range_constraints"].items()
    ]
    model.tables |= {"dynamic_sizes": ranges, "changed_in_place": mutations}
    return model


def _add_inputs(model: Model, reader: GraphReader, specs: list[Any], archive: Archive) -> None:
    """Define the user's inputs and the weights. Tied weights share a storage, and are one value."""
    graph = model.graph
    entries: dict[str, tuple[str, Any]] = {}
    for folder in ("weights", "constants"):
        path = f"data/{folder}/{graph.name}_{folder}_config.json"
        if path in archive.members:
            entries |= {
                key: (f"data/{folder}", entry) for key, entry in archive.read_json(path)["config"].items()
            }
    by_view: dict[str, Value] = {}
    tied = []
    for spec in specs:
        ((kind, details),) = spec.items()
        if kind not in _STORED_KINDS:
            values = [reader.new_value(name) for name in names_in(details.get("arg"))]
            graph.inputs += values
            continue
        own_name, name = details["arg"]["name"], str(details[f"{kind}_name"])
        if name not in entries or not entries[name][1].get("tensor_meta"):
            weight = _pickled_weight(reader.new_value(own_name), name)
            reader.values[own_name] = add_weight(graph, weight)
            continue
        folder, entry = entries[name]
        meta = entry["tensor_meta"]
        view = json.dumps(
            [folder, entry["path_name"], *(meta[key] for key in ("sizes", "strides", "storage_offset"))]
        )
        if view in by_view:
            tied.append({"weight": name, "is": by_view[view].name})
        else:
            by_view[view] = add_weight(graph, archive.weight(name, folder, entry))
        reader.values[own_name] = by_view[view]
    model.tables["tied_weights"] = tied


def _pickled_weight(value: Value, name: str) -> Weight:
    """A weight of a value's type, for one that the archive has only in a pickle."""
    shape = [size for size in value.type.shape or () if isinstance(size, int)]
    return missing_weight(
        name, value.type.dtype or "unknown", shape, f"'{name}' is pickled, so it is not read"
    )
