"""Recognising an ONNX file and reading it into a Model."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError, quote_names
from opscope.base.source import Source
from opscope.formats import wire
from opscope.formats.format import ReadOptions
from opscope.formats.onnx.builder import SpecViolations
from opscope.formats.onnx.dialect import OnnxDialect
from opscope.formats.onnx.operators.packed import count_packed_parameters
from opscope.formats.onnx.schema import ModelProto, Proto, text
from opscope.formats.onnx.tensors.external import ExternalFiles
from opscope.formats.onnx.tensors.skeleton import read_skeleton
from opscope.formats.onnx.tensors.weights import Storage
from opscope.formats.onnx.text_forms import detect_text_form, parse_text
from opscope.graph.model import Graph, Model

_GRAPH_FIELD = 7
_IR_VERSION_TAG = 0x08
"""The first byte of nearly every model: the tag of `ir_version`."""
_MODEL_WIRE_TYPES = {
    field.number: wire.VARINT if field.type == field.TYPE_INT64 else wire.LENGTH
    for field in ModelProto.DESCRIPTOR.fields
}
"""The wire type of each field of a ModelProto, by its number."""
_MAX_SNIFFED_FIELDS = 10_000


def sniff(source: Source, head: bytes) -> bool:
    """Whether the content is an ONNX model, whole or damaged.

    Nearly any protobuf message parses as an empty model, so this looks for a model's fields and a graph.
    """
    if detect_text_form(head):
        return True
    if head[0] & 7 == wire.GROUP_START:  # `{` and `#` read as that, and all that follows as its inside
        return False
    starts_like_a_model = head[0] == _IR_VERSION_TAG
    with source.open() as file:
        fields = islice(wire.Reader(file).fields(0, source.size), _MAX_SNIFFED_FIELDS)
        try:
            for index, (number, wire_type, *_) in enumerate(fields):
                if number in _MODEL_WIRE_TYPES:
                    if wire_type != _MODEL_WIRE_TYPES[number]:
                        return False
                elif index == 0:  # a newer ONNX may have more fields, but would not start with one
                    return False
                if number == _GRAPH_FIELD:
                    return True
        except wire.OverrunError as error:
            return starts_like_a_model and error.number in (0, *_MODEL_WIRE_TYPES)
        except wire.WireError:
            return False
    # No graph: a download cut off very early, unless a large field shows that it is something else.
    return starts_like_a_model and source.size < 256


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a binary or text model. A binary one's large tensors stay in the file."""
    path = source.name if source.path else None
    storage = Storage(ExternalFiles(path, options), source)
    if form := detect_text_form(head):
        proto = parse_text(source, form)
    else:
        try:
            proto, storage.payloads = read_skeleton(source)
        except (wire.WireError, DecodeError) as error:
            raise OpscopeError(_describe_damage(source, error)) from None
    if not proto.HasField("graph"):
        raise OpscopeError(f"{source.name} has no graph: it is truncated, or not an ONNX model")
    model = _build_model(proto, storage)
    model.path = path
    model.file_size = source.size
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Read a ModelProto in place. Nothing is copied, so it may be above protobuf's 2 GB."""
    proto: Proto = live
    descriptor = getattr(proto, "DESCRIPTOR", None)
    if getattr(descriptor, "full_name", None) != "onnx.ModelProto":
        return None
    if not proto.HasField("graph"):
        raise OpscopeError("the ModelProto has no graph")
    return _build_model(proto, Storage(ExternalFiles(None, options)))


def _describe_damage(source: Source, error: Exception) -> str:
    """The message for a binary file that does not parse. It tells truncation from other damage."""
    if isinstance(error, wire.OverrunError) and error.end > source.size and _is_top_level(source, error):
        if error.number not in _MODEL_WIRE_TYPES:
            return f"{source.name} is truncated, or has stray bytes after byte {error.offset:,}"
        return (
            f"{source.name} is truncated: it has {source.size:,} bytes of at least {error.end:,}. "
            "Download or copy it again"
        )
    last_bytes = source.read(max(0, source.size - 64), 64)
    if not last_bytes.strip(b"\0"):
        return f"{source.name} is truncated: it ends in zero bytes, as an unfinished download does"
    if isinstance(error, wire.WireError):
        return f"{source.name} is damaged or not an ONNX model: {error}"
    return f"{source.name} is damaged, nested more than 30 graphs deep, or not an ONNX model ({error})"


def _is_top_level(source: Source, error: wire.OverrunError) -> bool:
    """Whether the overlong field is the ModelProto's own, so that only whole fields precede it."""
    with source.open() as file:
        try:
            for _ in wire.Reader(file).fields(0, error.offset):
                pass
        except wire.WireError:
            return False
    return True


def _build_model(proto: Proto, storage: Storage) -> Model:
    dialect = OnnxDialect(storage)
    # All functions are declared before any graph is built, since any graph may call any of them.
    namesakes = Counter((function.name, function.overload) for function in proto.functions)
    functions = [
        dialect.builder.declare_function(
            function, with_domain=namesakes[function.name, function.overload] > 1
        )
        for function in proto.functions
    ]
    graph = Graph(text(proto.graph.name), dialect, proto.graph)
    for root in (graph, *functions):
        dialect.builder.build(root)
    producer = " ".join(text(part) for part in (proto.producer_name, proto.producer_version) if part)
    model = Model(
        "onnx",
        graph,
        functions,
        format_version=f"IR {proto.ir_version}" if proto.ir_version else None,
        producer=producer or None,
        opsets={text(opset.domain) or "ai.onnx": opset.version for opset in proto.opset_import},
        default_domain="ai.onnx",
        metadata=_read_metadata(proto),
        origin=proto,
    )
    dialect.opsets = model.opsets
    if "com.microsoft" in model.opsets or model.opsets.get("ai.onnx", 0) >= 21:  # else it has no such weights
        count_packed_parameters(model)
    model.warnings = storage.external.warnings() + _structure_warnings(model, dialect.builder.violations)
    return model


def _read_metadata(proto: Proto) -> dict[str, str]:
    """The model's descriptive fields that are set, and then its `metadata_props`."""
    fields = {
        "doc_string": text(proto.doc_string or proto.graph.doc_string),
        "domain": text(proto.domain),
        "model_version": str(proto.model_version or ""),
    }
    metadata = {key: value for key, value in fields.items() if value}
    for entry in proto.metadata_props:
        metadata[text(entry.key)] = text(entry.value)
    return metadata


def _structure_warnings(model: Model, violations: SpecViolations) -> list[str]:
    duplicate_names: list[str] = []
    dangling_names: list[str] = []
    for graph in model.graphs():
        names = [node.name for node in graph.nodes if node.name]
        if len(set(names)) < len(names):
            duplicate_names += [name for name, count in Counter(names).items() if count > 1]
        dangling_names += [value.name for value in graph.dangling]

    warnings = []
    if not model.opsets and model.origin.ir_version >= 3:
        warnings.append("the model imports no operator set; the file may be truncated")
    if violations.is_unsorted:
        warnings.append("the nodes are not in topological order; they are shown sorted")
    if violations.node_on_cycle:
        warnings.append(f"the graph has a cycle through node '{violations.node_on_cycle.label}'")
    if duplicate_names:
        warnings.append(f"duplicate node names: {quote_names(duplicate_names, 3)}")
    if violations.redefined_names:
        warnings.append(
            f"tensors that are defined more than once: {quote_names(violations.redefined_names, 3)}"
        )
    if dangling_names:
        warnings.append(f"tensors that are used but never defined: {quote_names(dangling_names, 3)}")
    return warnings
