"""Running the user's script, and reading the network that its `load_network` returns."""

from __future__ import annotations

import runpy

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings, reader
from opscope.graph.model import Model

_FUNCTION = "load_network"


def sniff(source: Source, head: bytes) -> bool:
    return False


def read_object(live: object, options: ReadOptions) -> Model | None:
    return None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    if source.path is None:
        raise OpscopeError("a network script must be a file")
    if "plugins" in options:
        bindings.load_plugins(bindings.load_tensorrt(), options["plugins"])
    try:
        build = runpy.run_path(source.path).get(_FUNCTION)
        built = build() if callable(build) else None
    except (Exception, SystemExit) as error:  # whatever the user's code raises
        raise OpscopeError(f"{source.name} failed: {type(error).__name__}: {error}") from None
    model = reader.read_object(tuple(built) if isinstance(built, list) else built, options)
    if model is None:
        raise OpscopeError(f"{source.name} must define {_FUNCTION}(), which returns (builder, network)")
    model.path = source.name
    model.dialect.files().append(source.path)
    return model
