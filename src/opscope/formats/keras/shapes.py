"""The results' shapes of common layers. Keras 2 stores none, and Keras 3 none for a model's outputs.

A rule raises one of `MALFORMED_ERRORS` if the layer's configuration has a form that it does not know.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from opscope.graph.types import Dim, Shape, ValueType, format_shape

RECURRENT_LAYERS = ("GRU", "LSTM", "SimpleRNN")
_SHAPE_PRESERVING_LAYERS = re.compile(
    r"Activation|.*Dropout.*|.?ELU|Gaussian.*|Identity|Masking|.*Normalization|.*ReLU|Rescaling|Softmax"
)
_MERGING_LAYERS = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")


class ShapeMismatchError(ValueError):
    """A layer cannot take operands of these shapes."""


def infer_result_type(class_name: str, config: Any, operand_types: list[ValueType]) -> ValueType:
    """The type of a layer's first result. Unknown for any layer that has no rule here.

    Raises ShapeMismatchError.
    """
    dtype_policy = config.get("dtype")
    if isinstance(dtype_policy, dict):
        dtype_policy = dtype_policy.get("config", {}).get("name")
    shapes = [operand_type.shape for operand_type in operand_types if operand_type.shape]
    shape = None
    if shapes and len(shapes) == len(operand_types):
        shape = _result_shape(class_name, config, shapes)
    dtype = None
    if isinstance(dtype_policy, str) and shape is not None:
        dtype = dtype_policy.removeprefix("mixed_")
    return ValueType(dtype, shape)


def _result_shape(class_name: str, config: Any, shapes: list[Shape]) -> Shape | None:
    shape = shapes[0]
    batch = shape[0]
    if _SHAPE_PRESERVING_LAYERS.fullmatch(class_name):
        return shape
    if class_name == "MultiHeadAttention" and _attention_preserves_shape(config, shapes):
        return shape
    if class_name in _MERGING_LAYERS:
        return _broadcast(shapes)
    if class_name == "Dense":
        return (*shape[:-1], int(config["units"]))
    if class_name == "Embedding":
        return (*shape, int(config["output_dim"]))
    if class_name == "Flatten":
        return (batch, _combine_dims(math.prod, shape[1:]))
    if class_name == "Reshape":
        target = [int(size) for size in _as_list(config["target_shape"])]
        return (batch, *_resolve_target_shape(shape[1:], target))
    if class_name == "Permute":
        return (batch, *(shape[axis] for axis in _as_list(config["dims"])))
    if class_name in RECURRENT_LAYERS:
        if config.get("return_sequences"):
            return (*shape[:2], int(config["units"]))
        return (batch, int(config["units"]))
    if class_name == "Bidirectional":
        return _bidirectional_shape(config, shape)
    if class_name == "TimeDistributed":
        return _time_distributed_shape(config, shape)
    if class_name == "Concatenate":
        axis = config.get("axis", -1) % len(shape)
        size = _combine_dims(sum, [operand[axis] for operand in shapes])
        return (*shape[:axis], size, *shape[axis + 1 :])
    if config.get("data_format") == "channels_first":
        return _channels_first_shape(class_name, config, shape)
    return _channels_last_shape(class_name, config, shape)


def _attention_preserves_shape(config: Any, shapes: list[Shape]) -> bool:
    """Whether the result surely has the first operand's shape.

    The file may list query and value in either order, so this holds only where the order does not matter.
    """
    return len(set(shapes)) == 1 and not config.get("output_shape")


def _broadcast(shapes: list[Shape]) -> Shape | None:
    """The shape that operands of one rank broadcast to. Unknown if their ranks differ."""
    if len(set(map(len, shapes))) > 1:
        return None
    result: list[Dim] = []
    for dims in zip(*shapes):
        candidates = set(dims) - {1}
        sizes = {dim for dim in dims if isinstance(dim, int)} - {1}
        if len(sizes) > 1:
            raise ShapeMismatchError(f"it cannot merge {' with '.join(map(format_shape, shapes))}")
        if sizes:
            result.append(sizes.pop())
        elif not candidates:
            result.append(1)
        elif len(candidates) == 1:
            result.append(candidates.pop())
        else:
            result.append(None)
    return tuple(result)


def _resolve_target_shape(shape: Shape, target: list[int]) -> list[Dim]:
    """A Reshape's target, with its -1 worked out. Both shapes are without the batch."""
    elements = _combine_dims(math.prod, shape)
    fixed_elements = math.prod(size for size in target if size >= 0)
    remaining = None
    if isinstance(elements, int) and fixed_elements:
        remaining = elements // fixed_elements
    return [size if size >= 0 else remaining for size in target]


def _bidirectional_shape(config: Any, shape: Shape) -> Shape | None:
    inner = config["layer"]
    one_direction = _result_shape(inner["class_name"], inner["config"], [shape])
    if one_direction is None:
        return None
    copies = 2 if config.get("merge_mode") == "concat" else 1
    return (*one_direction[:-1], _combine_dims(math.prod, (one_direction[-1], copies)))


def _time_distributed_shape(config: Any, shape: Shape) -> Shape | None:
    inner = config["layer"]
    without_time = (shape[0], *shape[2:])
    one_step = _result_shape(inner["class_name"], inner["config"], [without_time])
    if one_step is None:
        return None
    return (*shape[:2], *one_step[1:])


def _channels_first_shape(class_name: str, config: Any, shape: Shape) -> Shape | None:
    """As `_channels_last_shape`, with the channels on axis 1."""
    result = _channels_last_shape(class_name, config, (shape[0], *shape[2:], shape[1]))
    if result is None:
        return None
    return (result[0], result[-1], *result[1:-1])


def _channels_last_shape(class_name: str, config: Any, shape: Shape) -> Shape | None:
    """The result's shape for a layer that works on spatial axes. None for any other layer."""
    spatial = shape[1:-1]
    channels = shape[-1]
    sizes: list[Dim]
    if re.fullmatch(r"Global\w+Pooling\dD", class_name):
        sizes = []
        if config.get("keepdims"):
            sizes = [1] * len(spatial)
    elif class_name == "Resizing":
        sizes = [int(config["height"]), int(config["width"])]
    elif re.fullmatch(r"UpSampling\dD", class_name):
        factors = _as_list(config["size"])
        sizes = [_combine_dims(math.prod, (size, factor)) for size, factor in zip(spatial, factors)]
    elif re.fullmatch(r"ZeroPadding\dD", class_name):
        sizes = _padded_sizes(spatial, config["padding"], sign=1)
    elif re.fullmatch(r"Cropping\dD", class_name):
        sizes = _padded_sizes(spatial, config["cropping"], sign=-1)
    elif re.fullmatch(r"(Depthwise|Separable)?Conv\dD(Transpose)?|(Average|Max)Pooling\dD", class_name):
        sizes = _windowed_sizes(config, spatial, is_transposed=class_name.endswith("Transpose"))
        multiplier = config.get("depth_multiplier", 1)
        channels = config.get("filters") or _combine_dims(math.prod, (channels, multiplier))
    else:
        return None
    if any(isinstance(size, int) and size <= 0 for size in sizes):
        raise ShapeMismatchError(f"its window is larger than its input, {format_shape(shape)}")
    return (shape[0], *sizes, channels)


def _padded_sizes(spatial: Shape, amounts: Any, sign: int) -> list[Dim]:
    """The sizes after padding, or after cropping if `sign` is -1.

    `amounts` has a pair of before and after for each axis. For a single axis it is that pair.
    """
    pairs = [amounts] if len(spatial) == 1 else _as_list(amounts)
    return [_combine_dims(sum, (size, sign * sum(_as_list(pair)))) for size, pair in zip(spatial, pairs)]


def _windowed_sizes(config: Any, spatial: Shape, is_transposed: bool) -> list[Dim]:
    """The spatial sizes after a convolution or pooling."""
    windows = _as_list(config.get("kernel_size") or config["pool_size"])
    strides = _as_list(config["strides"])
    dilations = _as_list(config.get("dilation_rate") or [1, 1, 1])
    sizes: list[Dim] = []
    for size, window, stride, dilation in zip(spatial, windows, strides, dilations):
        # How far a window reaches past its first element. Padding makes up for that.
        reach = 0
        if config["padding"] == "valid":
            reach = dilation * (window - 1)
        are_whole = all(isinstance(number, int) for number in (stride, reach))
        if (
            not isinstance(size, int)
            or not are_whole
            or (is_transposed and config.get("output_padding") is not None)
        ):
            sizes.append(None)
        elif is_transposed:
            sizes.append(size * stride + max(0, reach + 1 - stride))
        else:
            sizes.append(-((reach - size) // max(1, stride)))  # (size - reach) / stride, rounded up
    return sizes


def _as_list(setting: Any) -> list[Any]:
    """A setting as a list. It may be one number, a list, or a tuple, which Keras writes as a dict."""
    if isinstance(setting, dict):
        setting = setting.get("items", setting.get("config"))
    if isinstance(setting, list):
        return setting
    return [setting]


def _combine_dims(combine: Callable[[list[int]], int], dims: Sequence[Dim]) -> Dim:
    """The sum or product of dimensions. Unknown unless all are numbers."""
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(sizes) != len(dims):
        return None
    return combine(sizes)
