"""Reading a GraphDef, a MetaGraph or a SavedModel into a Model."""

from __future__ import annotations

import os
from collections.abc import Mapping

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import link_graph
from opscope.formats.tensorflow import parsing
from opscope.formats.tensorflow.builder import Builder, Scope, TensorFlowDialect
from opscope.formats.tensorflow.bundle import Bundle, read_bundle, variable_keys
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.serving import build_signature_graph
from opscope.graph.model import Graph, Model, Value
from opscope.graph.weights import Weight


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file is one of TensorFlow's, in text or binary."""
    return parsing.text_kind(head) is not None or parsing.binary_kind(source) is not None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a file, with the checkpoint that belongs to it."""
    if kind := parsing.text_kind(head):
        proto = parsing.parse_text(source, kind)
    elif kind := parsing.binary_kind(source):
        proto = parsing.parse_binary(source, kind)
    else:
        raise OpscopeError(f"{source.name} is not a TensorFlow graph: it has no node")
    model = _build_model(proto, kind, source, options)
    model.file_size = source.size
    if source.path:
        model.path = source.name
    if kind == "SavedModel" and os.path.basename(source.name).startswith("saved_model."):
        # Every SavedModel's file has this name, so the folder's name says more.
        model.path = os.path.dirname(source.name) or model.path
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Read a GraphDef, MetaGraphDef or SavedModel message in memory. None for any other object."""
    descriptor = getattr(live, "DESCRIPTOR", None)
    package, _, kind = str(getattr(descriptor, "full_name", "")).partition(".")
    if package != "tensorflow" or kind not in parsing.KINDS:
        return None
    return _build_model(live, kind, Source.of_bytes(b""), options)


class _Variables:
    """Hands out each of a checkpoint's variables once, so that it is a weight in only one graph."""

    def __init__(self, bundle: Bundle, keys_by_name: Mapping[str, str]) -> None:
        self._bundle = bundle
        self._keys_by_name = keys_by_name
        self._unclaimed_keys = dict.fromkeys(bundle.entries)  # an ordered set

    def claim(self, name: str) -> Weight | None:
        """The weight for a variable's node. None if the checkpoint lacks it, or it is already claimed."""
        key = self._keys_by_name.get(name, name)
        if key not in self._unclaimed_keys:
            return None
        del self._unclaimed_keys[key]
        return self._bundle.weight(key, name)

    def unclaimed(self) -> list[Weight]:
        """The variables that no node has claimed, named by their keys."""
        return [self._bundle.weight(key, key) for key in self._unclaimed_keys]


def _build_model(proto: Proto, kind: str, source: Source, options: ReadOptions) -> Model:
    """Build the model. Its main graph is a signature's if there is one, and else the top-level graph."""
    if kind == "GraphDef":
        meta_graph = message_class("MetaGraphDef")()
        graph_def = proto
    else:
        meta_graph = _choose_meta_graph(proto, kind, source, options)
        graph_def = meta_graph.graph_def
    dialect = TensorFlowDialect([source.path])
    builder = Builder(dialect, source, graph_def, meta_graph.meta_info_def.stripped_op_list.op)
    model = Model("tensorflow", Graph("", dialect, None), format_version=kind, origin=proto)

    bundle = _read_checkpoint(kind, source, graph_def, model)
    dialect.paths += bundle.files()
    keys_by_name = variable_keys(graph_def, builder.functions, meta_graph.saver_def.restore_op_name)
    variables = _Variables(bundle, keys_by_name)
    builder.claim_variable = variables.claim

    signature = _choose_signature(meta_graph, options.get("signature"))
    _add_serving_facts(model, meta_graph, signature)
    top_level = model.graph
    if signature:
        signature_def = meta_graph.signature_def[signature]
        model.graph = link_graph(build_signature_graph(builder, graph_def, signature, signature_def))
        top_level = Graph("top-level graph", dialect, None, is_listed_only=True)
        model.functions.append(top_level)
    builder.add_nodes(Scope(top_level), graph_def.node)
    for weight in variables.unclaimed():
        top_level.weights.append(Value(weight.name, top_level, None, weight.type, weight))
    _infer_outputs(link_graph(top_level))

    for name in builder.functions:
        function = Graph(name, dialect, None, is_listed_only=True)  # each use has a copy of its own
        function.outputs = builder.copy_function(name, Scope(function))
        model.functions.append(link_graph(function))
    if version := meta_graph.meta_info_def.tensorflow_version:
        model.producer = f"TensorFlow {version}"
    if missing := [value.name for graph in model.graph.walk() for value in graph.dangling]:
        model.warnings.append(f"{len(missing):,} tensors are used but never defined, such as '{missing[0]}'")
    return model


def _choose_meta_graph(proto: Proto, kind: str, source: Source, options: ReadOptions) -> Proto:
    """The MetaGraphDef with the user's tags. By default the one tagged `serve`, or else the first."""
    meta_graphs = list(proto.meta_graphs) if kind == "SavedModel" else [proto]
    tags = set(options.get("tags") or ["serve"])
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == tags:
            return meta_graph
    if meta_graphs and not options.get("tags"):
        return meta_graphs[0]
    available = "; ".join(",".join(meta_graph.meta_info_def.tags) for meta_graph in meta_graphs) or "no graph"
    raise OpscopeError(
        f"{source.name} has no graph with the tags {','.join(sorted(tags))}. It has: {available}"
    )


def _read_checkpoint(kind: str, source: Source, graph_def: Proto, model: Model) -> Bundle:
    """Read the checkpoint that belongs to the file, if one does. A failure becomes a warning of the model."""
    if kind == "GraphDef" or source.path is None:
        return Bundle()
    if not any(node.op.startswith(("VarHandle", "Variable")) for node in graph_def.node):
        return Bundle()
    if kind == "SavedModel":
        prefix = os.path.join(os.path.dirname(source.name), "variables", "variables")
    else:
        prefix = os.path.splitext(source.name)[0]
    try:
        bundle = read_bundle(prefix)
    except OpscopeError as error:
        model.warnings.append(f"the variables are unknown: {error}")
        model.unknown = frozenset({"weights"})
        return Bundle()
    model.warnings += [shard for shard in bundle.shards.values() if isinstance(shard, str)]
    return bundle


def _signature_names(meta_graph: Proto) -> list[str]:
    """The signatures' names in order, without TensorFlow's internal ones."""
    return sorted(name for name in meta_graph.signature_def if not name.startswith("__saved_model"))


def _choose_signature(meta_graph: Proto, requested: str | None) -> str | None:
    """The requested signature's name, else `serving_default`, else the first. None if there is none."""
    names = _signature_names(meta_graph)
    if requested is not None and requested not in names:
        raise OpscopeError(f"there is no signature '{requested}'. There are: {', '.join(names) or 'none'}")
    if not names:
        return None
    if requested:
        return requested
    if "serving_default" in names:
        return "serving_default"
    return names[0]


def _add_serving_facts(model: Model, meta_graph: Proto, signature: str | None) -> None:
    """Record the graph's tags, the chosen signature, and a table of the other signatures."""
    if tags := meta_graph.meta_info_def.tags:
        model.facts["tags"] = ", ".join(tags)
    if signature is None:
        return
    model.facts["signature"] = signature
    rows = []
    for name in _signature_names(meta_graph):
        if name != signature:
            signature_def = meta_graph.signature_def[name]
            inputs = ", ".join(sorted(signature_def.inputs))
            outputs = ", ".join(sorted(signature_def.outputs))
            rows.append({"signature": name, "inputs": inputs, "outputs": outputs})
    model.tables["other_signatures"] = rows


def _infer_outputs(graph: Graph) -> None:
    """Make outputs of the results of the nodes that nothing depends on. A GraphDef names no outputs."""
    control_inputs = {predecessor for node in graph.nodes for predecessor in node.control_inputs}
    for node in graph.nodes:
        if node in control_inputs:
            continue
        if not any(value.consumers or value.capturing_nodes for value in node.writes()):
            graph.outputs += node.writes()
