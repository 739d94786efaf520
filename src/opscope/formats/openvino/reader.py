"""Reading the XML of OpenVINO's IR, in versions 10 and 11."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.damage import damage_reported, read_limited
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import link_graph
from opscope.formats.openvino.layers import LayerReader, OpenVinoDialect
from opscope.graph.model import Graph, Model

_NET = re.compile(r"<net\s[^>]*version=.*<layers", re.DOTALL)
_MAX_METADATA_LENGTH = 2000


def sniff(source: Source, head: bytes) -> bool:
    """Whether it is XML with a `net` of `layers`."""
    return b"<" in head[:64] and _NET.search(decode_text(head)) is not None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read the graph. Without the `.bin` file, its weights have types but no values."""
    weights_path = f"{os.path.splitext(source.name)[0]}.bin"
    weights = Source.of_file(weights_path) if source.path and os.path.isfile(weights_path) else None
    dialect = OpenVinoDialect([source.path, weights.path if weights else None])
    with damage_reported(source, "an OpenVINO model", expat.ExpatError):
        net = _parse(source)
        version = int(net.attrib["version"])
        if version not in (10, 11):
            raise OpscopeError(
                f"{source.name} is OpenVINO's IR of version {version}. opscope reads 10 and 11"
            )
        graph = Graph(net.get("name", ""), dialect, origin=None)
        reader = LayerReader(dialect, weights, os.path.basename(weights_path), version)
        reader.fill(graph, net, {})
        link_graph(graph)
        metadata = dict(_entries(net.find("rt_info"), ""))
    model = Model("openvino", graph, path=source.name if source.path else None, file_size=source.size)
    model.origin = source, weights
    model.format_version = f"IR {version}"
    runtime = metadata.pop("Runtime_version", "").partition("-")[0]
    model.producer = f"OpenVINO {runtime}" if runtime else None
    model.metadata = metadata
    names = [
        {"tensor": value.name, "is_also": ", ".join(reader.other_names[value])}
        for value in dict.fromkeys((*graph.inputs, *graph.outputs))
        if reader.other_names.get(value)
    ]
    model.tables = {"other_names": names, "state": list(reader.state.values())}
    model.warnings += reader.warnings
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """A model in memory has to be saved first."""
    return None


def _parse(source: Source) -> Element:
    def refuse(*declaration: object) -> None:
        raise OpscopeError(
            f"{source.name} has a DOCTYPE, which could define entities. No OpenVINO model has one"
        )

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(decode_text(read_limited(source, 0, source.size, "the XML")).lstrip(), True)
    return builder.close()


def _entries(element: Element | None, prefix: str) -> Iterator[tuple[str, str]]:
    """The values in a tree of `rt_info`, by their dotted paths."""
    for child in element if element is not None else ():
        key = prefix + child.get("name", child.tag)
        if "value" in child.attrib:
            yield key, child.attrib["value"][:_MAX_METADATA_LENGTH]
        yield from _entries(child, f"{key}.")
