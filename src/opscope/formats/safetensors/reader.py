"""Reading safetensors: the length of a JSON header, that header, and then the tensors' bytes."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.damage import damage_reported, read_limited
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import weights_only_model
from opscope.formats.lazy_weights import checked_raw_weight
from opscope.graph.model import Model
from opscope.graph.weights import Weight

_KIND = "a safetensors file"
_DTYPES = {
    "BOOL": "bool",
    **{
        f"{letter}{bits}": f"{kind}{bits}"
        for letter, kind in (("U", "uint"), ("I", "int"))
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}


def sniff(source: Source, head: bytes) -> bool:
    """A 64-bit length that is under 4 GB and then a JSON object, or else an index."""
    return (head[4:8] == bytes(4) and re.match(rb'\{\s*["}]', head[8:]) is not None) or _is_index(head)


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read one file, or all the shards that an index names."""
    warnings: list[str] = []
    with damage_reported(source, _KIND):
        if _is_index(head):
            sources, weights, metadata = _read_shards(source, warnings)
        else:
            sources, (weights, metadata) = [source], _read_file(source)
            if re.search(r"-\d{5}-of-\d{5}\.safetensors$", source.name):
                warnings.append("this is only one shard. Name its folder to read them all")
        weights.sort(key=lambda weight: _natural_key(weight.name))
        model = weights_only_model("safetensors", sources, weights)
        model.metadata = {str(key): str(text) for key, text in metadata.items()}
    model.warnings += warnings
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """The format has no objects in memory."""
    return None


def _is_index(head: bytes) -> bool:
    text = decode_text(head).lstrip()
    return text.startswith("{") and '"weight_map"' in text and '.safetensors"' in text


def _read_file(source: Source) -> tuple[list[Weight], dict[str, Any]]:
    length = int.from_bytes(source.read(0, 8), "little")
    header = json.loads(read_limited(source, 8, length, "its header"))
    metadata = header.pop("__metadata__", None) or {}
    weights = []
    for name, entry in header.items():
        start, end = map(int, entry["data_offsets"])
        dtype = _DTYPES.get(entry["dtype"], str(entry["dtype"]))
        shape = map(int, entry["shape"])
        weights.append(checked_raw_weight(name, dtype, shape, source, 8 + length + start, end - start))
    return weights, metadata


def _read_shards(index: Source, warnings: list[str]) -> tuple[list[Source], list[Weight], dict[str, Any]]:
    if index.path is None:
        raise OpscopeError("an index in memory has no folder with its shards. Give its path")
    weight_map = json.loads(decode_text(read_limited(index, 0, index.size, "the index")))["weight_map"]
    sources, weights = [index], []
    metadata: dict[str, Any] = {}
    for name in dict.fromkeys(weight_map.values()):
        if os.path.basename(name) != name:
            raise OpscopeError(f"{index.name} names the shard '{name}', which is outside its folder")
        sources.append(Source.of_file(os.path.join(os.path.dirname(index.name), name)))
        found, own_metadata = _read_file(sources[-1])
        for weight in found:
            weight.location = name
        weights += found
        metadata |= own_metadata
    if missing := weight_map.keys() - {weight.name for weight in weights}:
        warnings.append(f"no shard has {len(missing):,} of the index's tensors, such as '{min(missing)}'")
    return sources, weights, metadata


def _natural_key(name: str) -> list[str]:
    """Sorts `layers.2` before `layers.10`. The header's own order says nothing."""
    return [part.zfill(20) if part.isdecimal() else part for part in name.split(".")]
