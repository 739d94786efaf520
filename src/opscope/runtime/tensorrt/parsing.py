"""Handing an ONNX model to TensorRT's parser."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.interrupts import deferred_errors
from opscope.base.temporary import temporary_folder
from opscope.formats.format import ReadOptions
from opscope.formats.onnx.dialect import require_onnx
from opscope.formats.tensorrt import bindings
from opscope.formats.tensorrt.network import is_network, read_network
from opscope.formats.tensorrt.network_edits import edit_network
from opscope.graph.calls import require_bounded_calls
from opscope.graph.model import Model
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.saving import save_draft, to_skeleton


@dataclass(frozen=True, slots=True)
class ParserOptions:
    """The user's settings for TensorRT's parser."""

    plugins: Sequence[str] = ()
    """The paths of plugin libraries to load."""
    flags: Sequence[str] = ()
    """Names from TensorRT's OnnxParserFlag."""
    strongly_typed: bool = False
    plugin_instancenorm: bool = False


@dataclass(frozen=True, slots=True)
class ParsedNetwork:
    """A TensorRT network with its builder and parser, which must live as long as the network is used."""

    builder: Any
    network: Any
    parser: Any
    errors: list[bindings.ParserError]
    """Empty if the parser accepted the model."""


def parse_draft(draft: Draft, options: ParserOptions) -> ParsedNetwork:
    """Parse a draft into a new network. What the parser rejects is in the result, and is not raised."""
    trt = bindings.load_tensorrt()
    bindings.load_plugins(trt, options.plugins)
    builder, network = bindings.create_network(trt, options.strongly_typed)
    parser = bindings.create_parser(trt, network, options.flags, options.plugin_instancenorm)
    with deferred_errors():
        is_accepted = _run_parser(parser, draft)
    errors = bindings.parser_errors(parser)
    logged_errors = bindings.take_errors(trt)
    if is_accepted:
        errors = []
    elif not errors:
        errors = [bindings.ParserError(index=-1, node="", op="", message=logged_errors, outermost_node=None)]
    return ParsedNetwork(builder, network, parser, errors)


def _run_parser(parser: Any, draft: Draft) -> bool:
    """Parse a draft, and return whether it was accepted. If it can, the parser reads weights in place."""
    skeleton = to_skeleton(draft)
    if skeleton is not None:
        serialized, weights_folder = skeleton
        # No such file exists. The parser only looks for external data beside it.
        return bool(parser.parse(serialized, os.path.join(weights_folder or "", "model.onnx")))
    with temporary_folder() as folder:
        saved = save_draft(draft, os.path.join(folder, "model.onnx"), external=True, force=False, inputs=())
        return bool(parser.parse_from_file(saved.path))


def to_live_network(model: Model, options: ParserOptions) -> ParsedNetwork:
    """The network that a model was read from, or else the one that TensorRT parses from an ONNX model."""
    if model.format == "tensorrt-network":
        return _original_network(model)
    require_onnx(model)
    require_bounded_calls(model)
    parsed = parse_draft(draft_everything(model), options)
    if parsed.errors:
        error = parsed.errors[0]
        subject = f"{error.op} '{error.node}'" if error.op else "the model"
        raise OpscopeError(
            f"TensorRT rejects {subject}: {error.message}. "
            "`opscope check --target tensorrt` lists all that it rejects"
        )
    return parsed


def _original_network(model: Model) -> ParsedNetwork:
    """The live network in a model's `origin`, which is that network or a tuple that includes it."""
    owners = model.origin
    if not isinstance(owners, tuple):
        owners = (owners,)
    network = next(filter(is_network, owners))
    builder = next((owner for owner in owners if type(owner).__name__ == "Builder"), None)
    # The tuple stands in for the parser, which it keeps alive if there is one.
    return ParsedNetwork(builder or network.builder, network, parser=owners, errors=[])


def to_network_model(model: Model, options: ParserOptions, edits: ReadOptions) -> Model:
    """The model as TensorRT's layers. A network or an engine is returned as it is."""
    if model.format.startswith("tensorrt"):
        return model
    parsed = to_live_network(model, options)
    edit_network(parsed.network, edits)
    owners = (parsed.builder, parsed.network, parsed.parser)
    network_model = read_network(parsed.network, owners, model.dialect.files())
    network_model.path = model.path
    network_model.warnings = model.warnings
    return network_model
