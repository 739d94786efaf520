"""Running the user's script, and reading the network that its `load_network` returns."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.base.scripts import as_script, function_in
from opscope.base.source import Source
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings, reader
from opscope.graph.model import Model

_ENTRY_POINT = "load_network"


def sniff(source: Source, head: bytes) -> bool:
    """Always false: a script is run only if the user names this model type."""
    return False


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Always None: the TensorRT format reads networks in memory."""
    return None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Run the script in this process, and read the network that it builds."""
    if source.path is None:
        raise OpscopeError("a network script must be a file")
    if "plugins" in options:
        bindings.load_plugins(bindings.load_tensorrt(), options["plugins"])
    name = options.get("function", _ENTRY_POINT)
    load_network = function_in(source.name, name)
    with as_script(source.name):
        result = load_network()
    if isinstance(result, list):
        result = tuple(result)
    model = reader.read_object(result, options)
    if model is None:
        raise OpscopeError(f"{source.name} must define {name}(), which returns (builder, network)")
    model.path = source.name
    model.dialect.files().append(source.path)
    return model
