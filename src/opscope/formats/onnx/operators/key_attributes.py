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
"""The attributes that are sizes, which are joined by `×`, and the labels that they are shown with."""
_KEY_ATTRIBUTES = {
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
_ONE_BY_DEFAULT = frozenset(("strides", "dilations", "group"))
"""Left out where they are all ones, and shown as one number where they are all equal."""
_OPS_WITH_HIDDEN_AXIS = ("DequantizeLinear", "Gather", "LayerNormalization", "QuantizeLinear")
_MAX_NUMBERS = 8


def key_attributes(node: Proto) -> str:
    """One short line of a NodeProto's main attributes, such as `kernel 3×3 · stride 2`."""
    parts = []
    for attribute in node.attribute:
        name = attribute.name
        if name not in _KEY_ATTRIBUTES or attribute.ref_attr_name:
            continue
        if name == "axis" and node.op_type in _OPS_WITH_HIDDEN_AXIS:
            continue
        if attribute.s:
            parts.append(text(attribute.s))
            continue
        if name == "to":
            parts.append(f"to {dtype_name(attribute.i)}")
            continue
        if name == "kernel_shape" and "Conv" in text(node.op_type):
            continue  # the weight's shape shows it
        numbers = attribute.ints[:_MAX_NUMBERS] or [attribute.i]
        if name in _ONE_BY_DEFAULT and len(set(numbers)) == 1:
            if numbers[0] == 1:
                continue
            numbers = numbers[:1]
        if name in _SHORT_NAMES:
            parts.append(f"{_SHORT_NAMES[name]} {'×'.join(map(str, numbers))}")
        else:
            parts.append(f"{name} {','.join(map(str, numbers))}")
    return " · ".join(parts)
