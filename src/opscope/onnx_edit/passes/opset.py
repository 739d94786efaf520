"""Changing the version of the standard operator set, with onnx's converter."""

from __future__ import annotations

import re

import onnx
import onnx.inliner

from opscope.base.errors import OpscopeError
from opscope.formats.onnx.schema import ModelProto, Proto
from opscope.graph.model import Model
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.editing import copy_fields, copy_message, graphs_of, opset_of
from opscope.onnx_edit.saving import marked_tensors


def with_opset(model: Model, version: int) -> Draft:
    """The model in another opset. Its functions are inlined, as the converter would leave them behind."""
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= version <= newest:
        raise OpscopeError(f"there is no opset {version}. onnx knows those from 1 to {newest}")
    draft = draft_everything(model)
    if not opset_of(draft.proto):
        raise OpscopeError("the model uses no standard operators, so it has no such opset to change")
    for tensor in marked_tensors(draft.proto):  # or the converter would look for their values
        tensor.data_location = onnx.TensorProto.EXTERNAL
    source = onnx.ModelProto.FromString(draft.proto.SerializeToString())
    try:
        if source.functions:
            _state_defaults(source)
            source = onnx.inliner.inline_local_functions(source, convert_version=True)
        converted = onnx.version_converter.convert_version(source, version)
    except Exception as error:  # of several classes, from C++
        reason = re.sub(r".*Assertion `.*?` failed: ", "", " ".join(str(error).split()))
        raise OpscopeError(f"onnx cannot convert the model to opset {version}: {reason}") from None

    needed_ir = onnx.helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    draft.proto = ModelProto.FromString(converted.SerializeToString())
    draft.proto.ir_version = max(source.ir_version, needed_ir)
    _restore_descriptions(source, draft.proto)
    for tensor in marked_tensors(draft.proto):
        tensor.ClearField("data_location")
    return draft


def _state_defaults(model: Proto) -> None:
    """Give each call the defaults of its function's attributes, which onnx's inliner would drop."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    for node in (node for graph in graphs_of(model) for node in graph.node):
        if function := functions.get((node.domain, node.op_type, node.overload)):
            stated = {attribute.name for attribute in node.attribute}
            node.attribute.extend(item for item in function.attribute_proto if item.name not in stated)


def _restore_descriptions(source: Proto, target: Proto) -> None:
    """Put back the nodes' names and metadata, and take out the types that the converter has inferred."""
    originals = {tuple(node.output): node for graph in graphs_of(source) for node in graph.node}
    declared = {info.name for graph in graphs_of(source) for info in graph.value_info}
    for graph in graphs_of(target):
        kept = [info for info in graph.value_info if info.name in declared]
        del graph.value_info[:]
        graph.value_info.extend(kept)
        for node in graph.node:
            original = originals.get(tuple(node.output))
            if original is not None:
                del node.metadata_props[:]
                copy_fields(original, node, skip=("input", "output", "op_type", "domain", "attribute"))
    for field in ("input", "output"):
        stated = {info.name: info for info in getattr(source.graph, field)}
        for info in getattr(target.graph, field):
            if info.name in stated:
                original = stated[info.name]
                info.Clear()
                copy_message(original, info)
    if not target.graph.metadata_props:
        for entry in source.graph.metadata_props:
            copy_message(entry, target.graph.metadata_props.add())
