"""trtexec's layer times, traced back to the ONNX model."""

from __future__ import annotations

import re

from opscope.base.source import Source
from opscope.formats.tensorrt.engine import gather
from opscope.formats.tensorrt.layer_graph import onnx_origins
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord
from opscope.graph.model import Model, Node
from opscope.tools.time.result import Measured

_REFORMAT = re.compile(r"Reformatting CopyNode for (?:Input|Output) Tensor \d+ to (.*)", re.DOTALL)
_FOREIGN = re.compile(r"\{ForeignNode\[(.*)\.\.\.(.*)\]\}", re.DOTALL)


def read_trt_profile(source: Source, head: bytes, model: Model, layer_info: str | None) -> list[Measured]:
    engine = gather(source, head, {"layer_info": layer_info}, lambda *_: EngineRecord(""))
    layers = {layer.name: layer for layer in engine.known.layers or ()}
    nodes = [node for graph in model.graph.walk() for node in graph.nodes if node.category != "constant"]
    # The parser calls a node without a name after its first result.
    named = {
        node.name or f"node_of_{node.writes()[0].name}": node for node in nodes if node.name or node.writes()
    }

    def parts(layer: LayerRecord) -> list[Node]:
        names = [origin[0] for origin in onnx_origins(layer.metadata)] or _names_in(layer.name)
        found = [named[name] for name in dict.fromkeys(names) if name in named]
        return sorted(found, key=lambda node: node.category != "layer")

    kernels = []
    for name, ms in engine.times:
        layer = layers.get(name) or LayerRecord(name, "Layer")
        kernel = Measured(name, layer.type, ms, nodes=parts(layer))
        if served := _REFORMAT.fullmatch(name):
            kernel.nodes = parts(layers.get(served[1]) or LayerRecord(served[1], "Layer"))[:1]
            kernel.is_conversion = True
        kernels.append(kernel)
    return kernels


def _names_in(name: str) -> list[str]:
    """Without metadata a fused layer's name lists its parts. A compiled region names only its two ends."""
    return [] if _FOREIGN.search(name) else [name, *re.split(r" \+ | \|\| |PWN\(|\)|, ", name)]
