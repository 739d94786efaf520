"""What Relay's and Relax's operators mean: the attributes worth showing, and the cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from opscope.formats.graph_builder import window_labels
from opscope.graph.model import Node

_MATRIX_PRODUCTS = ("dense", "matmul", "batch_matmul")
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")


def format_key_attributes(attributes: Mapping[str, Any]) -> str:
    """One short line for an operator's box, such as `pool 3×3, stride 2×2`."""
    words = window_labels(attributes.get("pool_size"), attributes.get("strides"))
    for name in ("dtype", "argument 0"):
        if attributes.get(name):
            words.append(str(attributes[name]))
    return ", ".join(words)


def macs_per_output_element(node: Node) -> int | None:
    """The multiply-accumulates for each element of a product's or convolution's result. None if unknown."""
    operands = node.reads()
    if len(operands) < 2 or node.attributes.get("transpose_a"):
        return None
    data_shape = operands[0].type.shape
    kernel_shape = operands[1].type.shape
    op = node.op.rpartition(".")[2]

    if op in _MATRIX_PRODUCTS and data_shape:
        reduced_dims = data_shape[-1:]
    elif op in _CONVOLUTIONS and kernel_shape:
        # Every axis of the kernel is summed over but that of the output channels, which is first by default.
        layout = str(node.attributes.get("kernel_layout") or "O")
        output_axis = max(0, layout.find("O"))
        reduced_dims = (*kernel_shape[:output_axis], *kernel_shape[output_axis + 1 :])
    else:
        return None

    sizes = [size for size in reduced_dims if isinstance(size, int)]
    if len(sizes) != len(reduced_dims):
        return None
    return math.prod(sizes)
