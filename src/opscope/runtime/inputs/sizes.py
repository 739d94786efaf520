"""Choosing sizes for the dimensions that a model's inputs leave open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from opscope.analysis.shapes.input_shapes import substitute
from opscope.graph.model import Value
from opscope.graph.types import Dim, Shape


@dataclass(frozen=True, slots=True)
class Guess:
    batch: int = 1
    length: int = 8
    """Of a sequence, and of any axis that nothing tells about."""
    past: int = 4
    image: int = 224
    integers: tuple[int, int] = (1, 2)
    """The range for integers that index no known table."""


GUESSES = (
    Guess(),
    Guess(length=1),  # a decoder that takes one token at a time
    Guess(past=0),
    Guess(batch=8),  # an unnamed first axis that is time
    Guess(integers=(0, 0)),
    Guess(integers=(1, 1)),
    Guess(length=128, image=256),
    Guess(length=3000, image=384),  # spectrogram frames, or raw audio
)
"""Tried in turn until the model runs."""


@dataclass(frozen=True, slots=True)
class Sizes:
    shapes: dict[Value, tuple[int, ...]]
    symbols: dict[str, Dim]
    past: int
    """How many tokens the key-value cache holds."""
    length: int
    """How many new tokens there are."""


def choose_sizes(open_shapes: Mapping[Value, Shape], guess: Guess) -> Sizes:
    """One symbol gets one size. A decoder's mask covers its cache and its new tokens."""
    masks = [
        value
        for value, shape in open_shapes.items()
        if is_mask(value) and _is_decoder(value) and len(shape) > 1
    ]
    caches = [value for value, shape in open_shapes.items() if _is_cache(value) and len(shape) > 2]
    tokens = next(
        (
            s
            for v, s in open_shapes.items()
            if len(s) in (2, 3) and v not in (*masks, *caches) and _is_decoder(v)
        ),
        (),
    )
    new_dim = tokens[1] if tokens else None
    symbols: dict[str, Dim] = {}
    for value, shape in open_shapes.items():
        for axis, dim in enumerate(shape):
            if isinstance(dim, str) and (size := value.graph.dialect.required_size(value, axis)):
                symbols.setdefault(dim, size)

    def size_of(value: Value, axis: int, otherwise: int | None = None) -> int:
        dim = substitute(open_shapes[value][axis], symbols)
        if isinstance(dim, int):
            return dim
        size = _usual(value, axis, open_shapes[value], guess) if otherwise is None else otherwise
        if dim is None:
            return value.graph.dialect.required_size(value, axis) or size
        symbols[dim] = size
        return size

    length = guess.length
    if isinstance(new_dim, int):
        length = new_dim
    past = 0
    if caches:
        mask_dim = open_shapes[masks[0]][-1] if masks else None
        # A mask that is only as long as the new tokens leaves no room for a cache.
        wanted = 0 if isinstance(mask_dim, str) and mask_dim == new_dim else guess.past
        wanted = max(0, mask_dim - length) if isinstance(mask_dim, int) else wanted
        for cache in caches:
            shape = open_shapes[cache]
            opened = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) and axis > 0]
            named = [
                axis for axis in opened if re.search("past|cache|seq|len", str(shape[axis]), re.IGNORECASE)
            ]
            axis = (named or opened or [len(shape) - 2])[-1]
            past = size_of(cache, axis, wanted)
            if shape[axis] is None:
                open_shapes = {**open_shapes, cache: (*shape[:axis], past, *shape[axis + 1 :])}
        for mask in masks:
            # Whatever it is called: exporters write `past + 1` though any number of tokens may follow.
            if not isinstance(open_shapes[mask][-1], int):
                open_shapes = {**open_shapes, mask: (*open_shapes[mask][:-1], past + length)}
    shapes = {}
    # Sums such as `a + b` last, when their symbols have sizes.
    for value in sorted(open_shapes, key=lambda v: any("+" in str(dim) for dim in open_shapes[v])):
        shapes[value] = tuple(size_of(value, axis) for axis in range(len(open_shapes[value])))
    return Sizes(shapes, symbols, past, length)


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower()


def _is_decoder(value: Value) -> bool:
    return not re.search("encoder|cross", value.name, re.IGNORECASE)


def _is_cache(value: Value) -> bool:
    return _is_decoder(value) and bool(re.search("past|cache", value.name, re.IGNORECASE))


def _usual(value: Value, axis: int, shape: Shape, guess: Guess) -> int:
    name = str(shape[axis] or "").lower()
    if "batch" in name:
        return guess.batch
    if re.search("seq|len|token|time|frame|sample", name):
        return guess.length
    if (
        len(shape) == 3
        and axis < 2
        and any(node.op in ("GRU", "LSTM", "RNN") and node.inputs[0] is value for node in value.consumers)
    ):
        return (guess.length, guess.batch)[axis]  # recurrent layers have time first
    if axis == 0 and len(shape) > 1:
        return guess.batch
    if "channel" in name:
        return 3
    is_image = len(shape) == 4 and not re.search("past|cache|mask", value.name.lower())
    is_side = re.search("height|width", name)
    if is_image and axis == 1 and not is_side and not any(isinstance(dim, int) for dim in shape[2:]):
        return (
            guess.image if value.graph.dialect.required_size(value, 3) else 3
        )  # three open axes are not all sides
    return guess.image if is_image or is_side else guess.length
