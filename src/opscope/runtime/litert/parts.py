"""Making a TFLite model of some operators of another. This runs in the child process."""

from __future__ import annotations

from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opscope.runtime.native.requests import Request


def unpack(content: bytes) -> Any:
    """The model as objects. Its buffers are views of the content."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def cut_out(model: Any, subgraph_index: int, request: Request) -> tuple[bytes, list[int], list[int]]:
    """A model for the request, and the indices that its inputs and outputs have there."""
    original = model.subgraphs[subgraph_index]
    part = schema.SubGraphT()
    part.tensors = []
    indices = {-1: -1}

    def index_of(old: int) -> int:
        if old not in indices:
            tensor = copy(original.tensors[old])
            indices[old] = len(part.tensors)
            part.tensors.append(tensor)
            if tensor.quantization and isinstance(tensor.quantization.details, schema.BlockwiseQuantizationT):
                tensor.quantization = copy(tensor.quantization)
                blocks = tensor.quantization.details = copy(tensor.quantization.details)
                blocks.scales, blocks.zeroPoints = index_of(blocks.scales), index_of(blocks.zeroPoints)
        return indices[old]

    part.inputs = [index_of(old) for old in request.inputs]
    for index, (_, shape) in zip(part.inputs, request.types):
        part.tensors[index].shape, part.tensors[index].shapeSignature = list(shape), None
    # What the request gives is read as given, even where one of its operators also computes it.
    given = dict(zip(request.inputs, part.inputs))
    for old in given:
        del indices[old]
    part.operators = []
    for position in (
        range(len(original.operators)) if request.operators is None else sorted(request.operators)
    ):
        operator = copy(original.operators[position])
        operator.inputs = [given[old] if old in given else index_of(old) for old in _listed(operator.inputs)]
        operator.outputs = [index_of(old) for old in _listed(operator.outputs)]
        operator.intermediates = [index_of(old) for old in _listed(operator.intermediates)]
        part.operators.append(operator)
    part.outputs = [index_of(old) for old in request.outputs]
    return _pack(model, part), part.inputs, part.outputs


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else list(map(int, indices))


def _pack(original: Any, main: Any) -> bytes:
    """A file with this first subgraph, the others if it calls any, and only the buffers that they use."""
    model = schema.ModelT()
    model.version, model.operatorCodes, model.subgraphs = original.version, original.operatorCodes, [main]
    all_options = (
        options
        for operator in main.operators
        for options in (operator.builtinOptions, operator.builtinOptions2)
    )
    if any("subgraph" in name.lower() for options in all_options if options for name in vars(options)):
        model.subgraphs += original.subgraphs[1:]
        model.buffers = original.buffers
    else:
        model.buffers = [schema.BufferT(), *(original.buffers[tensor.buffer] for tensor in main.tensors)]
        for index, tensor in enumerate(main.tensors, 1):
            tensor.buffer = index if model.buffers[index].data is not None else 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
