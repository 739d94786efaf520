"""Tensors as Polygraphy names them: `name`, `name:dtype` or `name:shape:dtype`, with `auto` for either."""

from __future__ import annotations

from collections.abc import Container

from opscope.analysis.shapes.shape_text import is_shape, parse_shape
from opscope.graph.dtypes import BITS
from opscope.graph.types import ValueType

_ALIASES = {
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
    """The name or glob, and what is stated of its type. Names may contain colons: a real name always wins."""
    name, dtype, shape = spec, None, None
    rest, colon, last = name.rpartition(":")
    word = last.lower().removeprefix("np.")
    if name not in known_names and colon and (word in BITS or word in _ALIASES or word == "string"):
        name, dtype = rest, _ALIASES.get(word, word)
    rest, colon, last = name.rpartition(":")
    # `x:0` is far more often a TensorFlow name than an empty vector.
    if (
        name not in known_names
        and colon
        and (last == "auto" or (is_shape(last) and (last != "0" or rest in known_names)))
    ):
        name, shape = rest, None if last == "auto" else parse_shape(last)
    return name, ValueType(dtype, shape)
