"""Recognising TensorRT's files and objects. TensorRT itself is imported only to ask it something."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import layer_info
from opscope.formats.tensorrt.engine import Engine, gather, is_sidecar
from opscope.formats.tensorrt.engine_model import engine_model
from opscope.formats.tensorrt.plan import plan_start
from opscope.graph.model import Model


def sniff(source: Source, head: bytes) -> bool:
    text = decode_text(head)
    tests = (layer_info.is_layer_info, layer_info.is_layer_times, is_sidecar)
    return plan_start(source, head) is not None or any(test(text) for test in tests)


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    from opscope.formats.tensorrt.live_engine import load_in_child

    if plan_start(source, head) is None and not decode_text(head).lstrip().startswith(("{", "[")):
        raise OpscopeError(f"{source.name} is neither a TensorRT engine nor JSON about one")
    model = engine_model(gather(source, head, options, load_in_child))
    model.path, model.file_size = source.name if source.path else None, source.size
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """A network, alone or in a tuple with its builder and parser; or an engine."""
    from opscope.formats.tensorrt.live_engine import is_engine, read_engine
    from opscope.formats.tensorrt.network import is_network, read_network

    if network := next(filter(is_network, live if isinstance(live, tuple) else [live]), None):
        return read_network(network, live, [])
    return engine_model(Engine(read_engine(live))) if is_engine(live) else None
