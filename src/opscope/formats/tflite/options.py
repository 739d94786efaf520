"""An operator's options as attributes."""

from __future__ import annotations

import struct
import zlib
from typing import Any

from opscope.base.errors import MALFORMED_ERRORS
from opscope.formats.graph_builder import window_labels
from opscope.formats.tflite.flatbuffer import Buffer, Table, enum_name
from opscope.formats.tflite.tensors import dtype_name
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import AttributeValue

_ENUMS = {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "combiner": "CombinerType",
    "comparison_direction": "StablehloComparisonDirection",
    "compare_type": "StablehloComparisonType",
}
"""The fields whose numbers stand for names."""
_DTYPE_FIELDS = (
    "idx_out_type",
    "in_data_type",
    "key_dtype",
    "out_data_type",
    "out_type",
    "output_type",
    "value_dtype",
)
_MAX_DECODED_BYTES = 1 << 16
_MAX_ITEMS = 256


def read_options(buffer: Buffer, operator: Table) -> dict[str, AttributeValue]:
    """The built-in options, and those of a custom or composite operator."""
    attributes: dict[str, AttributeValue] = {}
    for field, union in (("builtin_options", "BuiltinOptions"), ("builtin_options_2", "BuiltinOptions2")):
        options = operator.as_table(field, enum_name(union, operator[f"{field}_type"]))
        for name in options.fields if options else ():
            if options is not None and name == "composite_attributes":
                attributes |= _opaque_options(buffer, *options.range_of(name))
            elif options is not None:
                attributes[name] = _attribute(name, options[name])
    start, length = operator["large_custom_options_offset"], operator["large_custom_options_size"]
    return attributes | _opaque_options(
        buffer, *((start, length) if start > 1 else operator.range_of("custom_options"))
    )


def key_attributes(attributes: dict[str, AttributeValue]) -> str:
    """Such as `stride 2×2 + RELU6`."""
    pool = [attributes.get(name, 1) for name in ("filter_height", "filter_width")]
    labels = window_labels(pool, [attributes.get(name, 1) for name in ("stride_h", "stride_w")])
    if (activation := attributes.get("fused_activation_function", "NONE")) != "NONE":
        labels.append(f"+ {activation}")
    if "decomposition_subgraph_index" in attributes:
        labels.append(str(attributes["name"]))
    return " ".join(labels)


def _attribute(name: str, content: Any) -> AttributeValue:
    if isinstance(content, list):
        return [_attribute("", item) for item in content]
    if isinstance(content, float):
        return shortest_float32(content)
    if isinstance(content, int) and name in _ENUMS:
        return enum_name(_ENUMS[name], content)
    if isinstance(content, int) and name in _DTYPE_FIELDS:
        return dtype_name(content)
    return content if isinstance(content, int | str) else None


def _opaque_options(buffer: Buffer, start: int, length: int) -> dict[str, AttributeValue]:
    """Most are a FlexBuffer's map. Of others, a checksum lets `diff` tell that they have changed."""
    if not length:
        return {}
    if length > _MAX_DECODED_BYTES:
        return {"custom_options": f"{length:,} bytes"}
    from flatbuffers import flexbuffers

    content = buffer.read(start, length)
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        if 0 < len(entries) <= _MAX_ITEMS:
            return {key.AsKey: _flexible(entries[index]) for index, key in enumerate(entries.Keys)}
    except (*MALFORMED_ERRORS, struct.error):
        pass
    return {"custom_options": f"{length:,} bytes, CRC {zlib.crc32(content):08x}"}


def _flexible(item: Any, is_nested: bool = False) -> AttributeValue:
    """A FlexBuffer's number, string or short list."""
    if item.IsFloat:
        return shortest_float32(item.AsFloat)
    if item.IsInt or item.IsBool or item.IsString:
        return item.Value  # type: ignore[no-any-return]
    if not is_nested and (item.IsTypedVector or (item.IsVector and not item.IsMap)):
        items = item.AsTypedVector if item.IsTypedVector else item.AsVector
        return [_flexible(items[index], is_nested=True) for index in range(min(len(items), _MAX_ITEMS))]
    return "…"
