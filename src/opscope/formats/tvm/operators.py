"""What Relay's and Relax's operators mean: the settings worth showing, and the cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from opscope.formats.graph_builder import window_words
from opscope.graph.model import Node


def key_settings(attributes: Mapping[str, Any]) -> str:
    words = window_words(attributes.get("pool_size"), attributes.get("strides"))
    return ", ".join(
        words + [str(attributes[name]) for name in ("dtype", "argument 0") if attributes.get(name)]
    )


def products(node: Node) -> int | None:
    shapes = [value.type.shape for value in node.reads()[:2]]
    op = node.op.rpartition(".")[2]
    if len(shapes) < 2 or node.attributes.get("transpose_a"):
        return None
    factors = shapes[0][-1:] if op in ("dense", "matmul", "batch_matmul") and shapes[0] else (None,)
    if op in ("conv1d", "conv2d", "conv3d") and shapes[1]:
        outer = max(0, str(node.attributes.get("kernel_layout") or "O").find("O"))
        factors = (*shapes[1][:outer], *shapes[1][outer + 1 :])
    sizes = [size for size in factors if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(factors) else None
