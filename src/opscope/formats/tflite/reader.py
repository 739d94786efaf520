"""Reading a TFLite model: its subgraphs, signatures and metadata."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from opscope.base.errors import OpscopeError, quote_names
from opscope.base.source import Source
from opscope.formats.damage import damage_reported
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import link_graph
from opscope.formats.tflite.flatbuffer import Buffer, Table
from opscope.formats.tflite.subgraphs import SubgraphReader, TfliteDialect
from opscope.formats.tflite.tensors import KIND, buffer_range
from opscope.graph.model import Graph, Model

_MAX_TEXT_BYTES = 2000
_DESCRIBING_FIELDS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
"""The slots of the strings in `TFLITE_METADATA`, which is a FlatBuffer of its own."""


def sniff(source: Source, head: bytes) -> bool:
    """Whether it has the FlatBuffer's identifier."""
    return head[4:8] == b"TFL3"


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """The first subgraph, or a signature's, is the main graph. Those that it does not call are functions."""
    dialect = TfliteDialect([source.path])
    with source.open() as file, damage_reported(source, KIND):
        buffer = Buffer(source, file)
        root = buffer.root("Model")
        reader = SubgraphReader(dialect, buffer, root)
        if not reader.subgraphs:
            raise ValueError("it has no subgraph")
        signatures = {signature["signature_key"]: signature for signature in root["signature_defs"]}
        names = {signature["subgraph_index"]: key for key, signature in signatures.items()}
        graphs, main = [], _main_index(signatures, options.get("signature"))
        for index in (main, *names, *range(len(reader.subgraphs))):
            if index not in reader.used:
                name = names.get(index) or reader.subgraphs[index]["name"] or f"subgraph {index}"
                graphs.append(Graph(name, dialect, origin=None))
                reader.fill(graphs[-1], index)
                link_graph(graphs[-1])
        if main in names:
            signature = signatures[names[main]]
            aliases = {
                entry["tensor_index"]: entry["name"] for entry in signature["inputs"] + signature["outputs"]
            }
            for value in (*graphs[0].inputs, *graphs[0].outputs):
                if dialect.handles[value] in aliases:
                    dialect.aliases[value] = [aliases[dialect.handles[value]]]
        return Model(
            "tflite",
            graphs[0],
            functions=graphs[1:],
            path=source.name if source.path else None,
            file_size=source.size,
            format_version=f"schema {root['version']}",
            producer=root["description"] or None,
            origin=(source, main, options),
            metadata=dict(_metadata(buffer, root)),
            tables={
                "signatures": [
                    _signature_row(key, signature, reader) for key, signature in signatures.items()
                ],
                "quantization": list(_quantization_rows(graphs[0], dialect)),
            },
        )


def read_object(live: object, options: ReadOptions) -> Model | None:
    """A converter returns bytes, which are read as a file is."""
    return None


def with_named_tensors(model: Model) -> Model:
    """The model or, if its names have been stripped, a copy in which such a tensor is `tensor_7`."""
    if all(value.name for value in (*model.graph.inputs, *model.graph.outputs)):
        return model
    source, _, options = model.origin
    copy = read(source, b"", options)
    for value in copy.graph.values():
        value.name = value.name or f"tensor_{copy.dialect.handle(value)}"
    return copy


def _main_index(signatures: dict[str, Table], wanted: str | None) -> int:
    if wanted is None:
        return 0
    if wanted not in signatures:
        raise OpscopeError(
            f"there is no signature '{wanted}'. It has: {quote_names(signatures, 12) or 'none'}"
        )
    return int(signatures[wanted]["subgraph_index"])


def _signature_row(key: str, signature: Table, reader: SubgraphReader) -> dict[str, str]:
    """Each name of a signature, with that of its tensor."""
    tensors = reader.subgraphs[signature["subgraph_index"]]["tensors"]
    row = {"signature": key}
    for side in ("inputs", "outputs"):
        names = ((entry["name"], tensors[entry["tensor_index"]]["name"]) for entry in signature[side])
        row[side] = ", ".join(own if own in tensor else f"{own} = {tensor}" for own, tensor in names)
    return row


def _quantization_rows(graph: Graph, dialect: TfliteDialect) -> Iterator[dict[str, str]]:
    """What a caller needs to feed the inputs and to read the outputs."""
    for value in dict.fromkeys((*graph.inputs, *graph.outputs)):
        found = dialect.quantizations.get(value, {})
        if isinstance(found.get("scale"), float):
            yield {
                "tensor": value.name,
                "scale": str(found["scale"]),
                "zero_point": str(found.get("zero_point", 0)),
            }


def _metadata(buffer: Buffer, root: Table) -> Iterator[tuple[str, str]]:
    """Each entry as its text, or else its size."""
    entries = root["metadata"]
    buffers = root["buffers"] if entries else []
    for entry in entries:
        start, length = buffer_range(buffer.source, buffers[entry["buffer"]])
        text = buffer.read(start, min(length, _MAX_TEXT_BYTES)).rstrip(b"\0").decode(errors="replace")
        yield entry["name"], text if text.isprintable() and "\ufffd" not in text else f"{length:,} bytes"
        if entry["name"] == "TFLITE_METADATA":
            with suppress(OpscopeError):  # the model is of use without it
                fields = {name: (slot, "string", None) for name, slot in _DESCRIBING_FIELDS.items()}
                described = Table(buffer, buffer.follow(start), fields)
                yield from ((name, described[name]) for name in fields if described[name])
