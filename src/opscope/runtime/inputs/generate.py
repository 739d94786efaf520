"""Seeded inputs that a model is likely to accept."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.names import by_input
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, is_integer, numpy_dtype
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.runtime.data import Data
from opscope.runtime.inputs.sizes import Guess, Sizes, choose_sizes, is_mask

Range = tuple[float, float]

_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")
_MOST_ELEMENTS = 1 << 31


@dataclass(frozen=True, slots=True)
class GenerationOptions:
    shapes: InputShapes = field(default_factory=dict)
    ranges: Mapping[str | None, Range] = field(default_factory=dict)
    """By input name or glob; None for every input that has no range of its own."""
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Generated:
    values: dict[Value, Data]
    how: dict[Value, str]
    symbols: dict[str, int]


def generate_inputs(
    model: Model, needed: Sequence[Value], recipe: GenerationOptions, guess: Guess
) -> Generated:
    types = apply_input_shapes(model.graph.inputs, recipe.shapes)
    for value in needed:
        held = types.get(value, value.type)
        if held.is_tensor and (held.dtype is None or held.shape is None):
            lacking = (
                "shape. Give one with `input_shapes=`"
                if held.dtype
                else "type. Give values with `load_inputs=`"
            )
            raise OpscopeError(
                f"input '{value.name}' cannot be generated: the file does not state its {lacking}"
            )
    sizes = choose_sizes(
        {value: held.shape for value, held in types.items() if held.shape is not None}, guess
    )
    ranges = _ranges_by_input(model, recipe.ranges)
    values, how = {}, {}
    for value in needed:
        # Seeded by name, so that an input gets the same values whichever others are needed.
        random = np.random.default_rng([recipe.seed, zlib.crc32(value.name.encode())])
        maker = _Maker(value, sizes, guess, ranges.get(value.name), random)
        values[value], how[value] = maker.make(types[value])
    return Generated(
        values, how, {name: size for name, size in sizes.symbols.items() if isinstance(size, int)}
    )


def _ranges_by_input(model: Model, ranges: Mapping[str | None, Range]) -> dict[str, Range]:
    names = [value.name for value in model.graph.inputs]
    for_all = dict.fromkeys(names, ranges[None]) if None in ranges else {}
    named = {pattern: held for pattern, held in ranges.items() if pattern is not None}
    return for_all | by_input(named, names)


@dataclass(frozen=True, slots=True)
class _Maker:
    value: Value
    sizes: Sizes
    guess: Guess
    range: Range | None
    random: np.random.Generator

    def make(self, held: ValueType) -> tuple[Data, str]:
        if held.kind == "optional":
            return self.make(held.parts[0])
        if held.kind == "sequence":
            (first, how), (second, _) = self.make(held.parts[0]), self.make(held.parts[0])
            return [first, second], f"two elements, {how}"
        if held.kind == "map":
            items, how = self._tensor(held.parts[0].dtype or "float32", (2,))
            return dict(
                zip(_WORDS if held.dtype == "string" else range(2), items.tolist())
            ), f"two entries, {how}"
        if held.kind != "tensor" or held.dtype is None:
            raise OpscopeError(f"input '{self.value.name}' is a {held}, which cannot be generated")
        inner = tuple(dim if isinstance(dim, int) else self.guess.length for dim in held.shape or ())
        shape = self.sizes.shapes.get(self.value, (self.guess.length,) if held.shape is None else inner)
        if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
            raise OpscopeError(f"input '{self.value.name}' of shape {list(shape)} is too large to generate")
        return self._tensor(held.dtype, shape)

    def _tensor(self, dtype: str, shape: tuple[int, ...]) -> tuple[NDArray[Any], str]:
        numbers, how = self._numbers(dtype, shape)
        return np.broadcast_to(numbers, shape).astype(numpy_dtype(dtype), order="C"), how

    def _numbers(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, str]:
        name = self.value.name.lower()
        is_whole = is_integer(dtype) or dtype == "bool"
        if dtype == "string":
            return self.random.choice(_WORDS, shape), "words"
        if self.range is not None:
            return self._whole(dtype, shape, *self.range) if is_whole else self._real(shape, *self.range)
        if is_mask(self.value):
            return 1, "ones"
        if dtype == "bool" and "cache" in name:
            return self.sizes.past > 0, "whether there is a cache"
        if not is_whole:
            # One number is a rate or a scale, such as a speed, for which 1 is the safe value.
            return (1, "one") if math.prod(shape) == 1 else self._real(shape, 0, 1)
        if dtype == "bool":
            return (True, "true") if math.prod(shape) == 1 else self._whole(dtype, shape, 0, 1)
        if "position" in name and shape:
            return self.sizes.past + np.arange(shape[-1]), f"positions from {self.sizes.past}"
        if rows := self.value.graph.dialect.table_size(self.value):
            numbers, how = self._whole(dtype, shape, 0, rows - 1)
            return numbers, f"{how}, the rows of its table"
        if re.search(r"len(gth)?s?(_k)?$", name) and len(shape) <= 1:
            total = self.sizes.past + self.sizes.length
            size = self.sizes.past if "past" in name else total - name.endswith("_k")
            return size, f"{size}, the length"
        return self._whole(
            dtype, shape, *((0, 255) if dtype == "uint8" and len(shape) > 1 else self.guess.integers)
        )

    def _whole(self, dtype: str, shape: tuple[int, ...], low: float, high: float) -> tuple[Any, str]:
        bits = 1 if dtype == "bool" else min(BITS[dtype] - dtype.startswith("int"), 63)
        first = max(math.ceil(low), -(1 << bits) if dtype.startswith("int") else 0)
        last = min(math.floor(high), (1 << bits) - 1)
        if first > last:
            raise OpscopeError(
                f"input '{self.value.name}' is {dtype}, which has no value in [{low:g}, {high:g}]"
            )
        return self.random.integers(first, last, shape, endpoint=True), f"{first} to {last}"

    def _real(self, shape: tuple[int, ...], low: float, high: float) -> tuple[Any, str]:
        return low + (high - low) * self.random.random(shape), f"uniform from {low:g} to {high:g}"
