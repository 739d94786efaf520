"""Reading a GraphDef, a MetaGraph or a SavedModel into a Model."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import add_weight, link_graph
from opscope.formats.tensorflow import parsing
from opscope.formats.tensorflow.builder import Builder, Scope, TensorFlowDialect
from opscope.formats.tensorflow.bundle import VALUE_SUFFIX, Bundle, read_bundle, variable_keys
from opscope.formats.tensorflow.functions import Signature, function_signatures
from opscope.formats.tensorflow.leveldb import MAGIC
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.serving import build_signature_graph
from opscope.graph.model import Graph, Model, Value
from opscope.graph.weights import Weight


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file is one of TensorFlow's, in text or binary."""
    return (
        _is_checkpoint_index(source)
        or parsing.text_kind(head) is not None
        or parsing.binary_kind(source) is not None
    )


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a file, with the checkpoint that belongs to it."""
    if _is_checkpoint_index(source):
        return _model_from_checkpoint(source)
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


def _is_checkpoint_index(source: Source) -> bool:
    is_named_so = source.path is not None and source.name.endswith(".index")
    return is_named_so and source.read(max(0, source.size - len(MAGIC)), len(MAGIC)) == MAGIC


def _model_from_checkpoint(index: Source) -> Model:
    """A model that has only weights, as TensorFlow 2 saves no graph with a checkpoint."""
    prefix = index.name.removesuffix(".index")
    bundle = read_bundle(prefix)
    graph = Graph("", TensorFlowDialect([index.path, *bundle.files()]), None)
    for key in bundle.entries:
        add_weight(graph, bundle.weight(key, key.removesuffix(VALUE_SUFFIX)))
    model = Model("tensorflow", graph, path=prefix, format_version="checkpoint")
    model.file_size = sum(map(os.path.getsize, graph.dialect.files()))
    model.unknown = frozenset({"inputs_and_outputs", "nodes"})
    model.warnings.append("the checkpoint has no graph, so only its variables are shown")
    model.warnings += [shard for shard in bundle.shards.values() if isinstance(shard, str)]
    return model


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

    signatures = _stored_signatures(meta_graph) or function_signatures(meta_graph, keys_by_name)
    signature = _choose_signature(signatures, options.get("signature"))
    _add_serving_facts(model, meta_graph, signatures, signature)
    top_level = model.graph
    # TensorFlow 2 has nothing in its top-level graph but the variables, and what saves and restores them.
    if signature or meta_graph.HasField("object_graph_def"):
        if signature:
            definition, more_nodes = signatures[signature]
            nodes = [*graph_def.node, *more_nodes]
            model.graph = link_graph(build_signature_graph(builder, nodes, signature, definition))
        else:
            for name in keys_by_name:
                if weight := variables.claim(name):
                    add_weight(model.graph, weight)
            model.unknown |= {"inputs_and_outputs", "nodes"}
            model.warnings.append("it was saved with no signature and no tf.function that has been called")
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


def _stored_signatures(meta_graph: Proto) -> dict[str, Signature]:
    """The signatures in order of name, without TensorFlow's internal ones."""
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__saved_model"))
    return {name: Signature(meta_graph.signature_def[name], []) for name in names}


def _choose_signature(names: Collection[str], requested: str | None) -> str | None:
    """The requested signature's name, else `serving_default`, else the first. None if there is none."""
    if requested is not None and requested not in names:
        raise OpscopeError(f"there is no signature '{requested}'. There are: {', '.join(names) or 'none'}")
    if requested:
        return requested
    if "serving_default" in names:
        return "serving_default"
    return next(iter(names), None)


def _add_serving_facts(
    model: Model, meta_graph: Proto, signatures: Mapping[str, Signature], signature: str | None
) -> None:
    """Record the graph's tags, the chosen signature, and a table of the other signatures."""
    if tags := meta_graph.meta_info_def.tags:
        model.facts["tags"] = ", ".join(tags)
    if signature is None:
        return
    is_stored = signature in meta_graph.signature_def
    model.facts["signature" if is_stored else "function"] = signature
    rows = []
    for name, (definition, _) in signatures.items():
        if name != signature:
            inputs = ", ".join(sorted(definition.inputs))
            outputs = ", ".join(sorted(definition.outputs))
            rows.append({"signature": name, "inputs": inputs, "outputs": outputs})
    model.tables["other_signatures" if is_stored else "other_functions"] = rows


def _infer_outputs(graph: Graph) -> None:
    """Make outputs of the results of the nodes that nothing depends on. A GraphDef names no outputs."""
    control_inputs = {predecessor for node in graph.nodes for predecessor in node.control_inputs}
    for node in graph.nodes:
        if node in control_inputs:
            continue
        if not any(value.consumers or value.capturing_nodes for value in node.writes()):
            graph.outputs += node.writes()
