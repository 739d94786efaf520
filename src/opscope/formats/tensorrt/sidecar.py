"""The JSON that `opscope build` writes beside an engine, so that it can be inspected with no GPU."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.base.version import __version__
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord, ProfileRow, TensorRecord

SUFFIX = ".opscope.json"
_VERSION_KEY = "opscope_engine"
"""The first key of a sidecar, by which it is recognised."""
_VERSION = 1


def is_sidecar(head: str) -> bool:
    """Whether a file starts as a sidecar does."""
    return re.match(rf'\s*\{{\s*"{_VERSION_KEY}"', head) is not None


def sha256_of(chunks: Iterable[bytes | memoryview]) -> str:
    """The hash that ties a sidecar to its engine, in hexadecimal."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def serialize_sidecar(record: EngineRecord, engine_sha256: str) -> bytes:
    """The content of a sidecar. Each tensor is described once, and named elsewhere. Weights are left out."""
    layers = record.layers or []
    layer_outputs = [tensor for layer in layers for tensor in layer.outputs]
    document = {
        _VERSION_KEY: _VERSION,
        "engine_sha256": engine_sha256,
        "opscope": __version__,
        "tensorrt": record.version,
        "inputs": [tensor._asdict() for tensor in record.inputs or ()],
        "outputs": [tensor._asdict() for tensor in record.outputs or ()],
        "profiles": [row._asdict() for row in record.profiles or ()],
        "tensors": {tensor.name: [tensor.dtype, tensor.shape] for tensor in layer_outputs},
        "layers": [_layer_to_json(layer) for layer in layers],
    }
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _layer_to_json(layer: LayerRecord) -> dict[str, Any]:
    return {
        "name": layer.name,
        "type": layer.type,
        "inputs": [None if tensor is None else tensor.name for tensor in layer.inputs],
        "outputs": [tensor.name for tensor in layer.outputs],
        "attributes": layer.attributes,
        "metadata": layer.metadata,
    }


def read_sidecar(source: Source) -> tuple[EngineRecord, str]:
    """Read a sidecar. Returns its record, and the hash of the engine that it describes."""
    try:
        document = json.loads(decode_text(source.read(0, source.size)))
        if document[_VERSION_KEY] > _VERSION:
            raise OpscopeError(f"{source.name} was written by a newer opscope")
        inputs = [tensor_from(**entry) for entry in document["inputs"]]
        outputs = [tensor_from(**entry) for entry in document["outputs"]]
        tensors = {}
        for name, (dtype, shape) in document["tensors"].items():
            tensors[name] = tensor_from(name, shape, dtype)
        for tensor in inputs:
            tensors[tensor.name] = tensor
        record = EngineRecord(
            source=f"opscope's description in {os.path.basename(source.name)}",
            inputs=inputs,
            outputs=outputs,
            layers=[_layer_from_json(entry, tensors) for entry in document["layers"]],
            profiles=[row_from(**entry) for entry in document["profiles"]],
            version=str(document["tensorrt"]),
        )
        return record, str(document["engine_sha256"])
    except MALFORMED_ERRORS as error:
        raise OpscopeError(f"{source.name} is damaged: {describe_malformed(error)}") from None


def _layer_from_json(entry: Any, tensors: Mapping[str, TensorRecord]) -> LayerRecord:
    return LayerRecord(
        name=str(entry["name"]),
        type=str(entry["type"]),
        inputs=[None if name is None else tensors[name] for name in entry["inputs"]],
        outputs=[tensors[name] for name in entry["outputs"]],
        attributes=dict(entry["attributes"]),
        metadata=str(entry["metadata"]),
    )


def tensor_from(
    name: Any, shape: Any, dtype: Any, format: Any = None, is_shape_tensor: Any = False, symbols: Any = ()
) -> TensorRecord:
    """Rebuild a TensorRecord from its fields as JSON gives them, each converted to its type."""
    if shape is not None:
        shape = tuple(map(int, shape))
    if dtype:
        dtype = str(dtype)
    if format:
        format = str(format)
    symbols = tuple(str(symbol) if symbol else symbol for symbol in symbols)
    return TensorRecord(str(name), shape, dtype, format, bool(is_shape_tensor), symbols)


def row_from(profile: Any, input: Any, min: Any, opt: Any, max: Any) -> ProfileRow:
    """Rebuild a ProfileRow from its fields as JSON gives them, each converted to its type."""
    return ProfileRow(
        profile=int(profile),
        input=str(input),
        min=tuple(map(int, min)),
        opt=tuple(map(int, opt)),
        max=tuple(map(int, max)),
    )
