"""trtexec's layer times, traced back to the ONNX model."""

from __future__ import annotations

import re

from opscope.base.source import Source
from opscope.formats.tensorrt.engine import gather_engine
from opscope.formats.tensorrt.layer_graph import onnx_origins
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord
from opscope.graph.model import Model, Node
from opscope.tools.time.kernel import ProfiledKernel

UNKNOWN_LAYER_TYPE = "Layer"
"""The operator of a kernel that the layer information does not describe."""

_REFORMAT_LAYER = re.compile(r"Reformatting CopyNode for (?:Input|Output) Tensor \d+ to (.*)", re.DOTALL)
"""A layout conversion that TensorRT adds. The group is the name of the layer that it serves."""
_COMPILED_REGION = re.compile(r"\{ForeignNode\[(.*)\.\.\.(.*)\]\}", re.DOTALL)
"""Many nodes that are compiled as one layer, whose name has only the first and the last."""
_FUSED_NAME_SEPARATOR = re.compile(r" \+ | \|\| |PWN\(|\)|, ")
"""What stands between the nodes' names in `a + b`, `a || b` and `PWN(a, b)`."""


def read_trt_profile(
    source: Source, head: bytes, model: Model, layer_info: str | None
) -> list[ProfiledKernel]:
    """A kernel for each layer in the file of `--exportProfile`, with the nodes that it computes."""
    # The source is JSON, so the function that loads an engine is only a placeholder.
    engine = gather_engine(source, head, {"layer_info": layer_info}, lambda *_: EngineRecord(""))
    layers = {layer.name: layer for layer in engine.record.layers or ()}
    nodes_by_name = _nodes_by_parser_name(model)

    def find_layer(name: str) -> LayerRecord:
        return layers.get(name) or LayerRecord(name, UNKNOWN_LAYER_TYPE)

    kernels = []
    for name, ms in engine.times:
        layer = find_layer(name)
        if reformat := _REFORMAT_LAYER.fullmatch(name):
            served_nodes = _original_nodes(find_layer(reformat[1]), nodes_by_name)
            kernels.append(ProfiledKernel(name, layer.type, ms, nodes=served_nodes[:1], is_conversion=True))
        else:
            kernels.append(ProfiledKernel(name, layer.type, ms, nodes=_original_nodes(layer, nodes_by_name)))
    return kernels


def _nodes_by_parser_name(model: Model) -> dict[str, Node]:
    """The nodes as TensorRT's parser names them. One that has no name is called after its first output."""
    nodes_by_name = {}
    for graph in model.graph.walk():
        for node in graph.nodes:
            if node.category == "constant":
                continue
            if node.name:
                nodes_by_name[node.name] = node
            elif outputs := node.writes():
                nodes_by_name[f"node_of_{outputs[0].name}"] = node
    return nodes_by_name


def _original_nodes(layer: LayerRecord, nodes_by_name: dict[str, Node]) -> list[Node]:
    """The nodes that a layer computes, with convolutions, products and their like first."""
    names = [origin[0] for origin in onnx_origins(layer.metadata)]
    # Without metadata, a fused layer's name lists its parts.
    if not names and not _COMPILED_REGION.search(layer.name):
        names = [layer.name, *_FUSED_NAME_SEPARATOR.split(layer.name)]
    nodes = [nodes_by_name[name] for name in dict.fromkeys(names) if name in nodes_by_name]
    return sorted(nodes, key=lambda node: node.category != "layer")
