"""Recognising TensorRT's files and objects. TensorRT itself is imported only to ask it something."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt.engine import Engine, gather_engine
from opscope.formats.tensorrt.engine_model import engine_model
from opscope.formats.tensorrt.layer_info import is_layer_info, is_layer_times
from opscope.formats.tensorrt.plan import plan_start
from opscope.formats.tensorrt.sidecar import is_sidecar
from opscope.graph.model import Model


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file is an engine, or one of the JSON files about one."""
    if plan_start(source, head) is not None:
        return True
    text = decode_text(head)
    return is_layer_info(text) or is_layer_times(text) or is_sidecar(text)


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read an engine or JSON about one, with all that the files beside it add."""
    from opscope.formats.tensorrt.live_engine import load_in_child

    if plan_start(source, head) is None and not decode_text(head).lstrip().startswith(("{", "[")):
        raise OpscopeError(f"{source.name} is neither a TensorRT engine nor JSON about one")
    model = engine_model(gather_engine(source, head, options, load_in_child))
    model.file_size = source.size
    if source.path:
        model.path = source.name
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Read an engine, or a network, alone or in a tuple with its builder and parser. None for all else."""
    from opscope.formats.tensorrt.live_engine import is_engine, read_engine
    from opscope.formats.tensorrt.network import is_network, read_network
    from opscope.formats.tensorrt.network_edits import edit_network

    candidates = live if isinstance(live, tuple) else (live,)
    network = next(filter(is_network, candidates), None)
    if network:
        edit_network(network, options)
        return read_network(network, owners=live, files=[])
    if is_engine(live):
        return engine_model(Engine(read_engine(live)))
    return None
