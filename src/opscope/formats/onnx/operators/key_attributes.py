"""The few attributes that are worth a line on a node's box."""

from __future__ import annotations

from opscope.formats.onnx.schema import Proto, text
from opscope.formats.onnx.types import dtype_name

_SHORT_NAMES = {
    "kernel_shape": "kernel",
    "strides": "stride",
    "dilations": "dilation",
    "hidden_size": "hidden",
}
_TELLING = {
    *_SHORT_NAMES,
    "group",
    "axis",
    "axes",
    "perm",
    "to",
    "mode",
    "equation",
    "direction",
    "num_heads",
    "bits",
}
_DULL = {"strides": {1}, "dilations": {1}, "group": {1}}
_AXIS_IS_DULL = ("DequantizeLinear", "Gather", "LayerNormalization", "QuantizeLinear")


def key_attributes(node: Proto) -> str:
    parts = []
    for attribute in node.attribute:
        name = attribute.name
        if (
            name not in _TELLING
            or attribute.ref_attr_name
            or (name == "axis" and node.op_type in _AXIS_IS_DULL)
        ):
            continue
        if attribute.s:
            parts.append(text(attribute.s))
            continue
        listed = attribute.ints[:8] or [attribute.i]
        if name == "to":
            parts.append(f"to {dtype_name(attribute.i)}")
        elif name == "kernel_shape" and "Conv" in node.op_type:
            continue  # the weight's shape says it
        elif set(listed) != _DULL.get(name):
            shown = listed[:1] if name in _DULL and len(set(listed)) == 1 else listed
            joiner = "×" if name in _SHORT_NAMES else ","
            parts.append(f"{_SHORT_NAMES.get(name, name)} {joiner.join(map(str, shown))}")
    return " · ".join(parts)
