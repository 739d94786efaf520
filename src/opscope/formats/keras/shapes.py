"""The results' shapes of common layers. Keras 2 stores none, and Keras 3 none for a model's outputs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from opscope.graph.types import Dim, Shape, ValueType, format_shape

RECURRENT = ("GRU", "LSTM", "SimpleRNN")
_SAME_SHAPE = re.compile(
    r"Activation|.*Dropout.*|.?ELU|Gaussian.*|Identity|Masking|.*Normalization|.*ReLU|Rescaling|Softmax"
)
_MERGING = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")


class MisfitError(ValueError):
    """A layer cannot take operands of these shapes."""


def result_type(kind: str, config: Any, operands: list[ValueType]) -> ValueType:
    """Unknown for any layer that has no rule here. Raises MisfitError."""
    policy = config.get("dtype")
    policy = policy.get("config", {}).get("name") if isinstance(policy, dict) else policy
    shapes = [held.shape for held in operands if held.shape]
    shape = _shape(kind, config, shapes) if shapes and len(shapes) == len(operands) else None
    dtype = policy.removeprefix("mixed_") if isinstance(policy, str) and shape is not None else None
    return ValueType(dtype, shape)


def _shape(kind: str, config: Any, shapes: list[Shape]) -> Shape | None:
    given = shapes[0]
    if _SAME_SHAPE.fullmatch(kind) or (kind == "MultiHeadAttention" and _is_plain_attention(config, shapes)):
        return given
    if kind in _MERGING:
        return _broadcast(shapes)
    if kind == "Dense":
        return (*given[:-1], int(config["units"]))
    if kind == "Embedding":
        return (*given, int(config["output_dim"]))
    if kind == "Flatten":
        return (given[0], _combined(math.prod, given[1:]))
    if kind == "Reshape":
        return (given[0], *_reshaped(given[1:], [int(size) for size in _listed(config["target_shape"])]))
    if kind == "Permute":
        return (given[0], *(given[axis] for axis in _listed(config["dims"])))
    if kind in RECURRENT:
        return (*given[: 2 if config.get("return_sequences") else 1], int(config["units"]))
    if kind in ("Bidirectional", "TimeDistributed"):
        return _wrapped(kind, config, given)
    if kind == "Concatenate":
        axis = config.get("axis", -1) % len(given)
        return (*given[:axis], _combined(sum, (shape[axis] for shape in shapes)), *given[axis + 1 :])
    if config.get("data_format") == "channels_first":
        moved = _image(kind, config, (given[0], *given[2:], given[1]))
        return moved and (moved[0], moved[-1], *moved[1:-1])
    return _image(kind, config, given)


def _is_plain_attention(config: Any, shapes: list[Shape]) -> bool:
    """The file may list query and value in either order, so only where that does not matter."""
    return len(set(shapes)) == 1 and not config.get("output_shape")


def _broadcast(shapes: list[Shape]) -> Shape | None:
    if len(set(map(len, shapes))) > 1:
        return None
    merged: list[Dim] = []
    for dims in zip(*shapes):
        sizes = {dim for dim in dims if isinstance(dim, int)} - {1}
        if len(sizes) > 1:
            raise MisfitError(f"it cannot merge {' with '.join(map(format_shape, shapes))}")
        others = set(dims) - {1}
        merged.append(sizes.pop() if sizes else others.pop() if len(others) == 1 else None if others else 1)
    return tuple(merged)


def _reshaped(given: Shape, target: list[int]) -> list[Dim]:
    elements, stated = _combined(math.prod, given), math.prod(size for size in target if size >= 0)
    rest = elements // stated if isinstance(elements, int) and stated else None
    return [size if size >= 0 else rest for size in target]


def _wrapped(kind: str, config: Any, given: Shape) -> Shape | None:
    inner, settings = config["layer"]["class_name"], config["layer"]["config"]
    if kind == "TimeDistributed":
        step = _shape(inner, settings, [(given[0], *given[2:])])
        return step and (*given[:2], *step[1:])
    one = _shape(inner, settings, [given])
    return one and (*one[:-1], _combined(sum, one[-1:] * (2 if config.get("merge_mode") == "concat" else 1)))


def _image(kind: str, config: Any, given: Shape) -> Shape | None:
    """With the channels last."""
    spatial, channels = given[1:-1], given[-1]
    sizes: Iterable[Dim]
    if re.fullmatch(r"Global\w+Pooling\dD", kind):
        sizes = (1 for _ in spatial if config.get("keepdims"))
    elif kind == "Resizing":
        sizes = int(config["height"]), int(config["width"])
    elif re.fullmatch(r"UpSampling\dD", kind):
        sizes = (_combined(math.prod, pair) for pair in zip(spatial, _listed(config["size"])))
    elif re.fullmatch(r"(ZeroPadding|Cropping)\dD", kind):
        sign, amounts = (1, config["padding"]) if "Zero" in kind else (-1, config["cropping"])
        pairs = [amounts] if len(spatial) == 1 else _listed(amounts)
        sizes = (_combined(sum, (size, sign * sum(_listed(ends)))) for size, ends in zip(spatial, pairs))
    elif re.fullmatch(r"(Depthwise|Separable)?Conv\dD(Transpose)?|(Average|Max)Pooling\dD", kind):
        sizes = _windowed(config, spatial, kind.endswith("Transpose"))
        channels = config.get("filters") or _combined(
            math.prod, (channels, config.get("depth_multiplier", 1))
        )
    else:
        return None
    shape = (given[0], *sizes, channels)
    if any(isinstance(size, int) and size <= 0 for size in shape[1:-1]):
        raise MisfitError(f"its window is larger than its input, {format_shape(given)}")
    return shape


def _windowed(config: Any, spatial: Shape, is_transposed: bool) -> Iterable[Dim]:
    windows = _listed(config.get("kernel_size") or config["pool_size"])
    settings = zip(windows, _listed(config["strides"]), _listed(config.get("dilation_rate") or [1] * 3))
    for size, (window, stride, rate) in zip(spatial, settings):
        reach = rate * (window - 1) if config["padding"] == "valid" else 0
        if not isinstance(size, int) or (is_transposed and config.get("output_padding") is not None):
            yield None
        elif is_transposed:
            yield size * stride + max(0, reach + 1 - stride)
        else:
            yield -((reach - size) // max(1, stride))


def _listed(held: Any) -> list[Any]:
    """A setting may be one number, a list, or a tuple as Keras marks it."""
    held = held.get("items", held.get("config")) if isinstance(held, dict) else held
    return held if isinstance(held, list) else [held]


def _combined(combine: Callable[[list[int]], int], dims: Iterable[Dim]) -> Dim:
    listed = list(dims)
    sizes = [dim for dim in listed if isinstance(dim, int)]
    return combine(sizes) if len(sizes) == len(listed) else None
