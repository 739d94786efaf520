"""The JSON that `opscope build` writes beside an engine, so that it can be inspected with no GPU."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.base.version import __version__
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord, ProfileRow, TensorRecord

SUFFIX = ".opscope.json"
KEY = "opscope_engine"
VERSION = 1


def sha256_of(chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def to_sidecar(record: EngineRecord, sha256: str) -> bytes:
    """Each tensor is described once, and named elsewhere. Weights' values stay out."""
    layers = record.layers or []
    made = [tensor for layer in layers for tensor in layer.outputs]
    content = {
        KEY: VERSION,
        "engine_sha256": sha256,
        "opscope": __version__,
        "tensorrt": record.version,
        "inputs": [tensor._asdict() for tensor in record.inputs or ()],
        "outputs": [tensor._asdict() for tensor in record.outputs or ()],
        "profiles": [row._asdict() for row in record.profiles or ()],
        "tensors": {tensor.name: [tensor.dtype, tensor.shape] for tensor in made},
        "layers": [
            {
                "name": layer.name,
                "type": layer.type,
                "inputs": [tensor and tensor.name for tensor in layer.inputs],
                "outputs": [tensor.name for tensor in layer.outputs],
                "attributes": layer.attributes,
                "metadata": layer.metadata,
            }
            for layer in layers
        ],
    }
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def read_sidecar(source: Source) -> tuple[EngineRecord, str]:
    """With the hash of the engine that it describes."""
    try:
        parsed = json.loads(decode_text(source.read(0, source.size)))
        if parsed[KEY] > VERSION:
            raise OpscopeError(f"{source.name} was written by a newer opscope")
        inputs, outputs = ([tensor_from(**entry) for entry in parsed[key]] for key in ("inputs", "outputs"))
        tensors = {
            name: tensor_from(name, shape, dtype) for name, (dtype, shape) in parsed["tensors"].items()
        }
        tensors |= {tensor.name: tensor for tensor in inputs}
        layers = [
            LayerRecord(
                str(entry["name"]),
                str(entry["type"]),
                [None if name is None else tensors[name] for name in entry["inputs"]],
                [tensors[name] for name in entry["outputs"]],
                dict(entry["attributes"]),
                str(entry["metadata"]),
            )
            for entry in parsed["layers"]
        ]
        profiles = [row_from(**entry) for entry in parsed["profiles"]]
        origin = f"opscope's description in {os.path.basename(source.name)}"
        record = EngineRecord(origin, inputs, outputs, profiles, layers, version=str(parsed["tensorrt"]))
        return record, str(parsed["engine_sha256"])
    except MALFORMED as error:
        raise OpscopeError(f"{source.name} is damaged: {describe_malformed(error)}") from None


def tensor_from(
    name: Any, shape: Any, dtype: Any, format: Any = None, is_shape_tensor: Any = False, symbols: Any = ()
) -> TensorRecord:
    dims = None if shape is None else tuple(map(int, shape))
    names = tuple(symbol and str(symbol) for symbol in symbols)
    return TensorRecord(
        str(name), dims, dtype and str(dtype), format and str(format), bool(is_shape_tensor), names
    )


def row_from(profile: Any, input: Any, min: Any, opt: Any, max: Any) -> ProfileRow:
    return ProfileRow(int(profile), str(input), *(tuple(map(int, bound)) for bound in (min, opt, max)))
