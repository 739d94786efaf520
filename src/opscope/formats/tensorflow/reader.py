"""Recognising TensorFlow's protobuf files and reading them into a Model."""

from __future__ import annotations

import os
import re
from functools import partial
from itertools import islice

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats import wire
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import finish
from opscope.formats.stripping import Stripper
from opscope.formats.tensorflow.builder import Builder, Scope, TensorFlowDialect
from opscope.formats.tensorflow.bundle import Bundle, read_bundle
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.serving import signature_graph, variable_keys
from opscope.formats.tensorflow.tensors import without_payload
from opscope.graph.model import Graph, Model, Value
from opscope.graph.weights import Weight

_HOLDERS = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "node", 2: "library"},
    "library": {1: "function"},
    "function": {3: "node"},
    "node": {5: "entry"},
    "entry": {2: "attribute"},
    "attribute": {8: "tensor"},
}
_PATHS_TO_A_NODE = {"GraphDef": (1,), "MetaGraphDef": (2, 1), "SavedModel": (2, 2, 1)}
_TEXT_STARTS = {
    "GraphDef": "node|library|versions",
    "MetaGraphDef": "meta_info_def|graph_def",
    "SavedModel": "saved_model_schema_version|meta_graphs",
}
_LARGE_BYTES = 4096


def sniff(source: Source, head: bytes) -> bool:
    return (_text_kind(head) or _binary_kind(source)) is not None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    kind = _text_kind(head) or _binary_kind(source)
    if kind is None:
        raise OpscopeError(f"{source.name} is not a TensorFlow graph: it has no node")
    proto = _parse_text(source, kind) if _text_kind(head) else _parse_binary(source, kind)
    model = _model(proto, kind, source, options)
    model.path, model.file_size = source.name if source.path else None, source.size
    if kind == "SavedModel" and os.path.basename(source.name).startswith("saved_model."):
        model.path = os.path.dirname(source.name) or model.path  # it is the folder that has a name
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    package, _, kind = str(getattr(getattr(live, "DESCRIPTOR", None), "full_name", "")).partition(".")
    is_ours = package == "tensorflow" and kind in _PATHS_TO_A_NODE
    return _model(live, kind, Source.of_bytes(b""), options) if is_ours else None


def _text_kind(head: bytes) -> str | None:
    start = re.sub(r"^\s*#.*$", "", decode_text(head), flags=re.MULTILINE).lstrip()
    return next(
        (kind for kind, names in _TEXT_STARTS.items() if re.match(rf"({names})\s*[:{{]", start)), None
    )


def _binary_kind(source: Source) -> str | None:
    """Nearly any message parses as an empty GraphDef, so look for a node with a name and an operator."""
    with source.open() as file:
        reader = wire.Reader(file)

        def field(number: int, start: int, end: int) -> tuple[int, int]:
            found = (f[3:] for f in islice(reader.fields(start, end), 1000) if f[:2] == (number, wire.LENGTH))
            return next(found, (0, 0))

        for kind, path in _PATHS_TO_A_NODE.items():
            span = (0, 1 << 62)  # a truncated file is still recognised
            try:
                for number in path:
                    span = field(number, *span)
                name, op = (reader.read(a, min(b, a + 200)) for a, b in (field(n, *span) for n in (1, 2)))
            except (wire.WireError, OSError, ValueError):
                continue
            if re.fullmatch(rb"[\w.][\w./>-]*", name) and re.fullmatch(rb"[A-Za-z_][\w>]*", op):
                return kind
    return None


def _parse_binary(source: Source, kind: str) -> Proto:
    try:
        with source.open() as file:
            reader = wire.Reader(file)
            stripper = Stripper(reader, _HOLDERS, partial(without_payload, reader), _LARGE_BYTES)
            return message_class(kind).FromString(stripper.message(kind, 0, source.size))
    except (wire.WireError, DecodeError) as error:
        is_cut = isinstance(error, wire.OverrunError) and error.end > source.size
        raise OpscopeError(
            f"{source.name} is a {'truncated' if is_cut else 'damaged'} TensorFlow {kind}: {error}"
        ) from None


def _parse_text(source: Source, kind: str) -> Proto:
    from google.protobuf import text_format

    try:
        return text_format.Parse(
            decode_text(source.read(0, source.size)), message_class(kind)(), allow_unknown_field=True
        )
    except (text_format.ParseError, RecursionError, ValueError) as error:
        why = re.sub(r"^(\d+):(\d+) : ", r"line \1, column \2: ", describe_malformed(error))[:300]
        raise OpscopeError(f"{source.name} is not a valid TensorFlow {kind} in text: {why}") from None


def _model(proto: Proto, kind: str, source: Source, options: ReadOptions) -> Model:
    meta = (
        message_class("MetaGraphDef")() if kind == "GraphDef" else _meta_graph(proto, kind, options, source)
    )
    graph_def = proto if kind == "GraphDef" else meta.graph_def
    dialect = TensorFlowDialect([source.path])
    builder = Builder(dialect, source, graph_def, meta.meta_info_def.stripped_op_list.op)
    model = Model("tensorflow", Graph("", dialect, None), format_version=kind, origin=proto)
    bundle = _bundle(kind, source, graph_def, model)
    dialect.paths += filter(None, bundle.files())
    keys = variable_keys(graph_def, builder.functions, meta.saver_def.restore_op_name)
    unclaimed = dict.fromkeys(bundle.entries)

    def claim(name: str) -> Weight | None:
        """Each variable is a weight in only one graph."""
        key = keys.get(name, name)
        return bundle.weight(key, name) if unclaimed.pop(key, True) is None else None

    builder.variable = claim
    stored = model.graph
    if chosen := _signature(meta, options, model):
        model.graph = finish(signature_graph(builder, graph_def, chosen, meta.signature_def[chosen]))
        stored = Graph("top-level graph", dialect, None, is_listed_only=True)
        model.functions.append(stored)
    builder.fill(Scope(stored), graph_def.node)
    weights = [bundle.weight(key, key) for key in unclaimed]
    stored.weights += [Value(weight.name, stored, None, weight.type, weight) for weight in weights]
    _end_at_sinks(finish(stored))
    for name in builder.functions:
        function = Graph(name, dialect, None, is_listed_only=True)  # each use has a copy of its own
        function.outputs = builder.function(name, Scope(function))
        model.functions.append(finish(function))
    if version := meta.meta_info_def.tensorflow_version:
        model.producer = f"TensorFlow {version}"
    if missing := [value.name for graph in model.graph.walk() for value in graph.dangling]:
        model.warnings.append(f"{len(missing):,} tensors are used but never defined, such as '{missing[0]}'")
    return model


def _meta_graph(proto: Proto, kind: str, options: ReadOptions, source: Source) -> Proto:
    """Of several, the one that serves."""
    metas = list(proto.meta_graphs) if kind == "SavedModel" else [proto]
    wanted = set(options.get("tags") or ["serve"])
    fitting = [meta for meta in metas if set(meta.meta_info_def.tags) == wanted]
    if not metas or (options.get("tags") and not fitting):
        listed = "; ".join(",".join(meta.meta_info_def.tags) for meta in metas) or "no graph"
        raise OpscopeError(
            f"{source.name} has no graph with the tags {','.join(sorted(wanted))}. It has: {listed}"
        )
    return (fitting or metas)[0]


def _bundle(kind: str, source: Source, graph_def: Proto, model: Model) -> Bundle:
    has_variables = (
        any(node.op.startswith(("VarHandle", "Variable")) for node in graph_def.node)
        if kind != "GraphDef"
        else False
    )
    if source.path is None or not has_variables:
        return Bundle()
    beside = os.path.join(os.path.dirname(source.name), "variables", "variables")
    try:
        bundle = read_bundle(beside if kind == "SavedModel" else os.path.splitext(source.name)[0])
    except OpscopeError as error:
        model.warnings.append(f"the variables are unknown: {error}")
        model.unknown = frozenset({"weights"})
        return Bundle()
    model.warnings += [shard for shard in bundle.shards.values() if isinstance(shard, str)]
    return bundle


def _signature(meta: Proto, options: ReadOptions, model: Model) -> str | None:
    names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    if options.get("signature") is not None and options.get("signature") not in names:
        raise OpscopeError(
            f"there is no signature '{options['signature']}'. There are: {', '.join(names) or 'none'}"
        )
    model.facts |= {"tags": ", ".join(meta.meta_info_def.tags)} if meta.meta_info_def.tags else {}
    if not names:
        return None
    chosen = options.get("signature") or ("serving_default" if "serving_default" in names else names[0])
    model.facts["signature"] = chosen
    model.tables["other_signatures"] = [
        {
            "signature": name,
            **{
                ends: ", ".join(sorted(getattr(meta.signature_def[name], ends)))
                for ends in ("inputs", "outputs")
            },
        }
        for name in names
        if name != chosen
    ]
    return str(chosen)


def _end_at_sinks(graph: Graph) -> None:
    """A GraphDef names no outputs. They are the results of the nodes that nothing waits for."""
    awaited = {earlier for node in graph.nodes for earlier in node.after}
    for node in (node for node in graph.nodes if node not in awaited):
        if not any(value.consumers or value.capturing_nodes for value in node.writes()):
            graph.outputs += node.writes()
