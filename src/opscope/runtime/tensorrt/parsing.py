"""Handing an ONNX model to TensorRT's parser."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opscope.analysis.cuts import Cut
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.dialect import onnx_storage
from opscope.formats.tensorrt import bindings
from opscope.formats.tensorrt.network import is_network, read_network
from opscope.graph.model import Model
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.saving import save_draft, to_skeleton


@dataclass(frozen=True, slots=True)
class ParserOptions:
    plugins: Sequence[str] = ()
    flags: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Parsed:
    """All three must live as long as the network is used."""

    builder: Any
    network: Any
    parser: Any
    errors: list[bindings.ParserError]


def whole_draft(model: Model) -> Draft:
    """With dead nodes and unused weights too, as the parser would meet those in the file."""
    graph = model.graph
    weights = [value for value in graph.weights if value.producer is None]
    cut = Cut(graph.nodes, [*graph.inputs], list(dict.fromkeys(graph.outputs)), weights)
    if undefined := [value for inner in model.graphs() for value in inner.dangling]:
        raise OpscopeError(f"the model reads '{undefined[0].name}', which nothing defines")
    return draft_model(model, cut, {value: value.type for value in (*cut.inputs, *cut.outputs, *weights)})


def parse_draft(draft: Draft, options: ParserOptions) -> Parsed:
    """The parser reads the weights where they lie."""
    trt = bindings.load_tensorrt()
    bindings.load_plugins(trt, options.plugins)
    builder, network = bindings.new_network(trt)
    parser = bindings.new_parser(trt, network, options.flags)
    if (skeleton := to_skeleton(draft)) is not None:
        accepted = parser.parse(skeleton[0], os.path.join(skeleton[1] or "", "model.onnx"))
    else:
        with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
            accepted = parser.parse_from_file(
                save_draft(draft, os.path.join(folder, "model.onnx"), True, False, ()).path
            )
    errors, logged = bindings.parser_errors(parser), bindings.take_errors(trt)
    return Parsed(
        builder,
        network,
        parser,
        [] if accepted else errors or [bindings.ParserError(-1, "", "", logged, None)],
    )


def network_of(model: Model, options: ParserOptions) -> Parsed:
    """Of an ONNX model, or of one that was read from a live network."""
    if model.format == "tensorrt-network":
        owners = model.origin if isinstance(model.origin, tuple) else (model.origin,)
        network = next(filter(is_network, owners))
        builder = next((owner for owner in owners if type(owner).__name__ == "Builder"), None)
        return Parsed(builder or network.builder, network, owners, [])
    onnx_storage(model)
    parsed = parse_draft(whole_draft(model), options)
    if parsed.errors:
        first = parsed.errors[0]
        where = f"{first.op} '{first.node}'" if first.op else "the model"
        raise OpscopeError(
            f"TensorRT rejects {where}: {first.message}. "
            "`opscope check --target tensorrt` lists all that it rejects"
        )
    return parsed


def as_network(model: Model, options: ParserOptions) -> Model:
    if model.format.startswith("tensorrt"):
        return model
    parsed = network_of(model, options)
    network = read_network(
        parsed.network, (parsed.builder, parsed.network, parsed.parser), model.dialect.files()
    )
    network.path, network.warnings = model.path, model.warnings
    return network
