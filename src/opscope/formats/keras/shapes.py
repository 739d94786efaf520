"""The results' shapes of common layers. Keras 2 stores none, and Keras 3 none for a model's outputs."""

from __future__ import annotations

import math
import re
from typing import Any

from opscope.graph.types import Dim, Shape, ValueType

_SAME_SHAPE = re.compile(
    r"Activation|Add|Average|.*Dropout.*|.?ELU|Gaussian.*|Identity|Masking|M..imum|Multiply|.*Normalization|.*ReLU"
    r"|Rescaling|Softmax|Subtract"
)


def result_type(kind: str, config: Any, operands: list[ValueType]) -> ValueType:
    """Unknown for any layer that has no rule here."""
    policy = config.get("dtype")
    policy = policy.get("config", {}).get("name") if isinstance(policy, dict) else policy
    shapes = [held.shape for held in operands if held.shape]
    shape = _shape(kind, config, shapes) if shapes and len(shapes) == len(operands) else None
    dtype = policy.removeprefix("mixed_") if isinstance(policy, str) and shape is not None else None
    return ValueType(dtype, shape)


def _shape(kind: str, config: Any, shapes: list[Shape]) -> Shape | None:
    given = shapes[0]
    if _SAME_SHAPE.fullmatch(kind):
        return given if len(set(shapes)) == 1 else None
    if kind == "Dense":
        return (*given[:-1], int(config["units"]))
    if kind == "Embedding":
        return (*given, int(config["output_dim"]))
    if kind == "Flatten":
        return (given[0], _combined(math.prod, given[1:]))
    if kind == "Reshape":
        return (given[0], *(int(size) if size >= 0 else None for size in config["target_shape"]))
    if kind in ("GRU", "LSTM", "SimpleRNN"):
        return (*given[: 2 if config.get("return_sequences") else 1], int(config["units"]))
    if kind == "Bidirectional" and (
        one := _shape(config["layer"]["class_name"], config["layer"]["config"], shapes)
    ):
        return (*one[:-1], _combined(sum, one[-1:] * (2 if config.get("merge_mode") == "concat" else 1)))
    if kind == "Concatenate":
        axis = config.get("axis", -1) % len(given)
        return (*given[:axis], _combined(sum, tuple(shape[axis] for shape in shapes)), *given[axis + 1 :])
    if config.get("data_format") == "channels_first":
        moved = _image(kind, config, (given[0], *given[2:], given[1]))
        return moved and (moved[0], moved[-1], *moved[1:-1])
    return _image(kind, config, given)


def _image(kind: str, config: Any, given: Shape) -> Shape | None:
    """With the channels last."""
    spatial, channels = given[1:-1], given[-1]
    if re.fullmatch(r"Global\w+Pooling\dD", kind):
        return (given[0], *(1 for _ in spatial if config.get("keepdims")), channels)
    if kind == "ZeroPadding2D":
        return (
            given[0],
            *(_combined(sum, (size, *pads)) for size, pads in zip(spatial, config["padding"])),
            channels,
        )
    if not re.fullmatch(r"(Depthwise|Separable)?Conv\dD|(Average|Max)Pooling\dD", kind):
        return None
    windows = config.get("kernel_size") or config["pool_size"]
    sizes: list[Dim] = []
    for size, window, stride, rate in zip(
        spatial, windows, config["strides"], config.get("dilation_rate") or [1] * 3
    ):
        lost = rate * (window - 1) if config["padding"] == "valid" else 0
        sizes.append(max(0, -((lost - size) // max(1, stride))) if isinstance(size, int) else None)
    multiplied = _combined(math.prod, (channels, config.get("depth_multiplier", 1)))
    return (given[0], *sizes, config.get("filters") or multiplied)


def _combined(combine: Any, dims: Shape) -> Dim:
    return None if None in dims else int(combine(dims))
