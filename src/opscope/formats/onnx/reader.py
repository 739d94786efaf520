"""Recognising an ONNX file and reading it into a Model."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError, quoted
from opscope.base.source import Source
from opscope.formats import wire
from opscope.formats.format import ReadOptions
from opscope.formats.onnx.dialect import OnnxDialect
from opscope.formats.onnx.schema import ModelProto, Proto, text
from opscope.formats.onnx.tensors.external import ExternalFiles
from opscope.formats.onnx.tensors.skeleton import read_skeleton
from opscope.formats.onnx.tensors.weights import Storage
from opscope.formats.onnx.text_forms import parse_text, text_form
from opscope.graph.model import Graph, Model

_GRAPH = 7
_MODEL_FIELDS = {
    field.number: wire.VARINT if field.type == field.TYPE_INT64 else wire.LENGTH
    for field in ModelProto.DESCRIPTOR.fields
}


def sniff(source: Source, head: bytes) -> bool:
    """Nearly any protobuf message parses as an empty model, so look for a model's fields and a graph."""
    if text_form(head):
        return True
    if head[0] & 7 == wire.GROUP_START:  # `{` and `#` read as that, and all that follows as its inside
        return False
    with source.open() as file:
        seen = 0
        try:
            for number, wire_type, *_ in islice(wire.Reader(file).fields(0, source.size), 10_000):
                if _MODEL_FIELDS.get(number, wire_type if seen else None) != wire_type:
                    return False
                if number == _GRAPH:
                    return True
                seen += 1
        except wire.OverrunError as error:
            return head[0] == 0x08 and error.number in (0, *_MODEL_FIELDS)
        except wire.WireError:
            return False
    # No graph: a download cut off very early, unless a large field shows that it is something else.
    return head[0] == 0x08 and source.size < 256


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    path = source.name if source.path else None
    storage = Storage(ExternalFiles(path, options), source)
    if form := text_form(head):
        proto = parse_text(source, form)
    else:
        try:
            proto, storage.payloads = read_skeleton(source)
        except (wire.WireError, DecodeError) as error:
            raise OpscopeError(_describe_damage(source, error)) from None
    if not proto.HasField("graph"):
        raise OpscopeError(f"{source.name} has no graph: it is truncated, or not an ONNX model")
    model = _build_model(proto, storage)
    model.path, model.file_size = path, source.size
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Reads a ModelProto in place: nothing is copied, so it may be above protobuf's 2 GB."""
    proto: Proto = live
    if getattr(getattr(live, "DESCRIPTOR", None), "full_name", None) != "onnx.ModelProto":
        return None
    if not proto.HasField("graph"):
        raise OpscopeError("the ModelProto has no graph")
    return _build_model(proto, Storage(ExternalFiles(None, options)))


def _describe_damage(source: Source, error: Exception) -> str:
    if isinstance(error, wire.OverrunError) and error.end > source.size and _is_outermost(source, error):
        if error.number not in _MODEL_FIELDS:
            return f"{source.name} is truncated, or has stray bytes after byte {error.offset:,}"
        return (
            f"{source.name} is truncated: it has {source.size:,} bytes of at least {error.end:,}. "
            "Download or copy it again"
        )
    if not source.read(max(0, source.size - 64), 64).strip(b"\0"):
        return f"{source.name} is truncated: it ends in zero bytes, as an unfinished download does"
    if isinstance(error, wire.WireError):
        return f"{source.name} is damaged or not an ONNX model: {error}"
    return f"{source.name} is damaged, nested more than 30 graphs deep, or not an ONNX model ({error})"


def _is_outermost(source: Source, error: wire.OverrunError) -> bool:
    with source.open() as file:
        try:
            for _ in wire.Reader(file).fields(0, error.offset):
                pass
        except wire.WireError:
            return False
    return True


def _build_model(proto: Proto, storage: Storage) -> Model:
    dialect = OnnxDialect(storage)
    builder = dialect.builder
    functions = []
    for function in proto.functions:
        name = text(function.name) + (f":{text(function.overload)}" if function.overload else "")
        functions.append(Graph(name, dialect, function))
        builder.functions[text(function.domain), text(function.name), function.overload] = functions[-1]
    graph = Graph(text(proto.graph.name), dialect, proto.graph)
    for root in (graph, *functions):
        builder.build(root)
    producer = " ".join(text(part) for part in (proto.producer_name, proto.producer_version) if part)
    model = Model(
        "onnx",
        graph,
        functions,
        format_version=f"IR {proto.ir_version}" if proto.ir_version else None,
        producer=producer or None,
        opsets={text(opset.domain) or "ai.onnx": opset.version for opset in proto.opset_import},
        default_domain="ai.onnx",
        metadata=_metadata(proto),
        origin=proto,
    )
    model.warnings = storage.external.warnings() + _warnings(model, dialect)
    return model


def _metadata(proto: Proto) -> dict[str, str]:
    described = {
        "doc_string": text(proto.doc_string or proto.graph.doc_string),
        "domain": text(proto.domain),
        "model_version": str(proto.model_version or ""),
    }
    stated = {key: value for key, value in described.items() if value}
    return stated | {text(entry.key): text(entry.value) for entry in proto.metadata_props}


def _warnings(model: Model, dialect: OnnxDialect) -> list[str]:
    oddities = dialect.builder.oddities
    clashes: list[str] = []
    dangling: list[str] = []
    for graph in model.graphs():
        names = [node.name for node in graph.nodes if node.name]
        if len(set(names)) < len(names):
            clashes += [name for name, count in Counter(names).items() if count > 1]
        dangling += [value.name for value in graph.dangling]
    found = []
    if not model.opsets and model.origin.ir_version >= 3:
        found.append("the model imports no operator set; the file may be truncated")
    if oddities.unsorted:
        found.append("the nodes are not in topological order; they are shown sorted")
    if oddities.on_cycle:
        found.append(f"the graph has a cycle through node '{oddities.on_cycle.label}'")
    for problem, names in (
        ("duplicate node names", clashes),
        ("tensors that are defined more than once", oddities.redefined),
        ("tensors that are used but never defined", dangling),
    ):
        if names:
            found.append(f"{problem}: {quoted(names, 3)}")
    return found
