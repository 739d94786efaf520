"""Tensors as Polygraphy names them: `name`, `name:dtype` or `name:shape:dtype`, with `auto` for either."""

from __future__ import annotations

from collections.abc import Container

from opscope.analysis.shapes.shape_text import is_shape, parse_shape
from opscope.graph.dtypes import BITS
from opscope.graph.types import Shape, ValueType

_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "str": "string",
    "auto": None,
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
}


def parse_tensor_spec(spec: str, known_names: Container[str]) -> tuple[str, ValueType]:
    """Split a tensor's spec into its name or glob, and what it states of the type.

    Names may contain colons, so one in `known_names` is never split.
    """
    rest, dtype = _split_off_dtype(spec, known_names)
    name, shape = _split_off_shape(rest, known_names)
    return name, ValueType(dtype, shape)


def _split_off_dtype(spec: str, known_names: Container[str]) -> tuple[str, str | None]:
    rest, colon, suffix = spec.rpartition(":")
    if spec in known_names or not colon:
        return spec, None
    dtype = suffix.lower().removeprefix("np.")
    if dtype in _DTYPE_ALIASES:
        return rest, _DTYPE_ALIASES[dtype]
    if dtype in BITS or dtype == "string":
        return rest, dtype
    return spec, None


def _split_off_shape(spec: str, known_names: Container[str]) -> tuple[str, Shape | None]:
    rest, colon, suffix = spec.rpartition(":")
    if spec in known_names or not colon:
        return spec, None
    if suffix == "auto":
        return rest, None
    # `x:0` is far more often a TensorFlow name than an empty vector.
    if is_shape(suffix) and (suffix != "0" or rest in known_names):
        return rest, parse_shape(suffix)
    return spec, None
