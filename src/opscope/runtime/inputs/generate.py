"""Generating seeded inputs that a model is likely to accept."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.names import resolve_input_patterns
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, is_integer, numpy_dtype
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.runtime.data import Data
from opscope.runtime.inputs.sizes import Guess, Sizes, choose_sizes, is_mask

Range = tuple[float, float]
"""The lowest and the highest value to generate."""

PADDED = "padded"
"""What an input with padding is said to be generated as."""
SIGNED = "of both signs"

_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")
_MAX_ELEMENTS = 1 << 31
_LENGTH_NAME = r"len(gth)?s?(_k)?$"
"""The end of the name of an input that holds a length: `seq_len`, `lengths`, `seqlens_k`."""


@dataclass(frozen=True, slots=True)
class GenerationOptions:
    """What the user asks of generated inputs."""

    shapes: InputShapes = field(default_factory=dict)
    ranges: Mapping[str | None, Range] = field(default_factory=dict)
    """By input name or glob; None for every input that has no range of its own."""
    seed: int = 0


@dataclass(frozen=True, slots=True)
class GeneratedInputs:
    """One generated sample."""

    values: dict[Value, Data]
    generated_as: dict[Value, str]
    """A few words on each input's values, such as `uniform from 0 to 1`."""
    symbols: dict[str, int]
    """The size that each symbolic dimension got."""


def generate_inputs(
    model: Model, needed: Sequence[Value], options: GenerationOptions, guess: Guess
) -> GeneratedInputs:
    """Generate data for the `needed` inputs. `guess` decides what the file and the options leave open."""
    types = apply_input_shapes(model.graph.inputs, options.shapes)
    for value in needed:
        _check_type_is_stated(value.name, types.get(value, value.type))
    shapes = {value: value_type.shape for value, value_type in types.items() if value_type.shape is not None}
    sizes = choose_sizes(shapes, guess)
    ranges = ranges_by_input(model, options.ranges)

    values = {}
    descriptions = {}
    for value in needed:
        # Seeded by name, so that an input gets the same values whichever others are needed.
        entropy = [options.seed, zlib.crc32(value.name.encode())]
        if guess.draw:
            entropy.append(guess.draw)
        rng = np.random.default_rng(entropy)
        generator = _InputGenerator(value, sizes, guess, ranges.get(value.name), rng)
        values[value], descriptions[value] = generator.generate(types[value])
    symbols = {name: size for name, size in sizes.symbols.items() if isinstance(size, int)}
    return GeneratedInputs(values, descriptions, symbols)


def _check_type_is_stated(name: str, value_type: ValueType) -> None:
    """Raise for a tensor whose element type or rank is unknown."""
    if not value_type.is_tensor or (value_type.dtype is not None and value_type.shape is not None):
        return
    problem = f"input '{name}' cannot be generated: the file does not state its"
    if value_type.dtype:
        raise OpscopeError(f"{problem} shape. Give one with `input_shapes=`")
    raise OpscopeError(f"{problem} type. Give values with `load_inputs=`")


def ranges_by_input(model: Model, ranges: Mapping[str | None, Range]) -> dict[str, Range]:
    """The range of each input that has one, by its name."""
    names = [value.name for value in model.graph.inputs]
    defaults = {}
    if None in ranges:
        defaults = dict.fromkeys(names, ranges[None])
    by_pattern = {pattern: value_range for pattern, value_range in ranges.items() if pattern is not None}
    return defaults | resolve_input_patterns(by_pattern, names)


@dataclass(frozen=True, slots=True)
class _InputGenerator:
    """Generates the data for one input. Its methods return the data and a few words that describe it."""

    value: Value
    sizes: Sizes
    guess: Guess
    user_range: Range | None
    rng: np.random.Generator

    def generate(self, value_type: ValueType) -> tuple[Data, str]:
        """Data of the input's type, or of a type that is nested in it."""
        if value_type.kind == "optional":
            return self.generate(value_type.parts[0])
        if value_type.kind == "sequence":
            first, description = self.generate(value_type.parts[0])
            second, _ = self.generate(value_type.parts[0])
            return [first, second], f"two elements, {description}"
        if value_type.kind == "map":
            items, description = self._generate_tensor(value_type.parts[0].dtype or "float32", (2,))
            keys = _WORDS[:2] if value_type.dtype == "string" else (0, 1)
            return dict(zip(keys, items.tolist())), f"two entries, {description}"
        if value_type.kind != "tensor" or value_type.dtype is None:
            raise OpscopeError(f"input '{self.value.name}' is a {value_type}, which cannot be generated")
        shape = self._shape_for(value_type)
        if math.prod(max(size, 1) for size in shape) > _MAX_ELEMENTS:
            raise OpscopeError(f"input '{self.value.name}' of shape {list(shape)} is too large to generate")
        return self._generate_tensor(value_type.dtype, shape)

    def _shape_for(self, tensor_type: ValueType) -> tuple[int, ...]:
        """The shape that was chosen for the input. A tensor inside a container gets its shape here."""
        if self.value in self.sizes.shapes:
            return self.sizes.shapes[self.value]
        if tensor_type.shape is None:
            return (self.guess.length,)
        return tuple(dim if isinstance(dim, int) else self.guess.length for dim in tensor_type.shape)

    def _generate_tensor(self, dtype: str, shape: tuple[int, ...]) -> tuple[NDArray[Any], str]:
        elements, description = self._choose_elements(dtype, shape)
        return np.broadcast_to(elements, shape).astype(numpy_dtype(dtype), order="C"), description

    def _choose_elements(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, str]:
        """Elements that suit the input's type and name. They broadcast to the shape."""
        if dtype == "string":
            return self.rng.choice(_WORDS, shape), "words"
        if self.user_range is not None:
            if is_integer(dtype) or dtype == "bool":
                return self._random_integers(dtype, shape, *self.user_range)
            return self._random_floats(shape, *self.user_range)
        if is_mask(self.value):
            if self.guess.padded and shape and shape[-1] > 1:
                return padded_mask(shape), PADDED
            return 1, "ones"
        if dtype == "bool":
            return self._choose_booleans(shape)
        if is_integer(dtype):
            return self._choose_integers(dtype, shape)
        if math.prod(shape) == 1:
            # One number is a rate or a scale, such as a speed, for which 1 is the safe value.
            if self.guess.scalar != 1:
                return self.guess.scalar, f"{self.guess.scalar:g}"
            return 1, "one"
        if self.guess.signed:  # as normalized images and features are
            return self.rng.standard_normal(shape), SIGNED
        return self._random_floats(shape, 0, 1)

    def _choose_booleans(self, shape: tuple[int, ...]) -> tuple[Any, str]:
        if "cache" in self.value.name.lower():
            return self.sizes.past > 0, "whether there is a cache"
        if math.prod(shape) == 1:
            return True, "true"
        return self._random_integers("bool", shape, 0, 1)

    def _choose_integers(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, str]:
        name = self.value.name.lower()
        if "position" in name and shape:
            return self.sizes.past + np.arange(shape[-1]), f"positions from {self.sizes.past}"
        if rows := self.value.graph.dialect.table_size(self.value):
            indices, description = self._random_integers(dtype, shape, 0, rows - 1)
            return indices, f"{description}, the rows of its table"
        if re.search(_LENGTH_NAME, name) and len(shape) <= 1:
            length = self._length_for(name)
            if self.guess.padded and math.prod(shape) > 1 and not re.search("past|total|_k$", name):
                return _row_lengths(shape, length), PADDED
            return length, f"{length}, the length"
        if dtype in ("uint8", "int8") and len(shape) > 1:  # an image, or a quantized model's codes
            return self._random_integers(dtype, shape, -128, 255)
        return self._random_integers(dtype, shape, *self.guess.integers)

    def _length_for(self, name: str) -> int:
        """The number of tokens that an input of this name counts."""
        if "past" in name:
            return self.sizes.past
        total = self.sizes.past + self.sizes.length
        if name.endswith("_k"):  # GroupQueryAttention's `seqlens_k` is the total length less one
            return total - 1
        return total

    def _random_integers(
        self, dtype: str, shape: tuple[int, ...], low: float, high: float
    ) -> tuple[Any, str]:
        """Integers from `low` to `high` inclusive, as far as the type has them."""
        type_min, type_max = _integer_limits(dtype)
        first = max(math.ceil(low), type_min)
        last = min(math.floor(high), type_max)
        if first > last:
            raise OpscopeError(
                f"input '{self.value.name}' is {dtype}, which has no value in [{low:g}, {high:g}]"
            )
        return self.rng.integers(first, last, shape, endpoint=True), f"{first} to {last}"

    def _random_floats(self, shape: tuple[int, ...], low: float, high: float) -> tuple[Any, str]:
        return low + (high - low) * self.rng.random(shape), f"uniform from {low:g} to {high:g}"


def padded_mask(shape: tuple[int, ...]) -> NDArray[Any]:
    """A mask that is false at the end of some rows. It broadcasts to the shape."""
    return np.arange(shape[-1]) < _row_lengths(shape[:-1], shape[-1])[..., None]


def _row_lengths(rows_shape: tuple[int, ...], length: int) -> NDArray[Any]:
    """How many positions of each row are not padding. The first of several rows is full, the rest shorter.

    The result broadcasts to `rows_shape`, whose first axis is the batch.
    """
    rows = rows_shape[0] if rows_shape else 1
    lengths: NDArray[Any] = length * (rows - np.arange(rows)) // rows
    if rows == 1:
        lengths = 2 * lengths // 3
    return lengths.clip(1).reshape(rows_shape[:1] + (1,) * (len(rows_shape) - 1))


def _integer_limits(dtype: str) -> tuple[int, int]:
    """The lowest and the highest value of the type that can be drawn. Numbers are drawn as int64."""
    if dtype == "bool":
        return 0, 1
    if dtype.startswith("int"):
        half = 1 << (BITS[dtype] - 1)
        return -half, half - 1
    return 0, (1 << min(BITS[dtype], 63)) - 1
