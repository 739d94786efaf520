"""Choosing sizes for the dimensions that a model's inputs leave open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opscope.analysis.shapes.input_shapes import substitute
from opscope.base.words import words_in
from opscope.graph.model import Value
from opscope.graph.types import Dim, Shape

_RGB_CHANNELS = 3
_IMAGE_STEP = 32
"""Most networks take only images whose sides are multiples of this."""
_CACHE_WORD = re.compile("(past|present)(s|keys?|values?|keyvalues?|kv)?")


@dataclass(frozen=True, slots=True)
class Guess:
    """One choice of what a model's file leaves open about its inputs."""

    batch: int = 1
    length: int = 8
    """The size of a sequence axis, and of any axis of which nothing is known."""
    past: int = 4
    """The number of tokens in a key-value cache."""
    image: int = 224
    """The height and width of an image."""
    integers: tuple[int, int] = (1, 2)
    """The inclusive range for integers that index no known table."""
    distinct: bool = False
    """Whether axes with different symbols get different sizes, so that one cannot pass for another."""
    padded: bool = False
    """Whether the rows of masks and lengths end at different positions, as in a real batch."""
    scalar: float = 1
    """The value of a float input with one element."""
    signed: bool = False
    """Whether the elements of float tensors have both signs."""
    draw: int = 0
    """Selects other random values with the same seed."""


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


def larger(guess: Guess) -> Guess:
    """A second choice of sizes, which differs in all of them."""
    return replace(guess, batch=guess.batch + 2, length=2 * guess.length, image=guess.image + 2 * _IMAGE_STEP)


@dataclass(frozen=True, slots=True)
class Sizes:
    """The sizes that were chosen for a model's inputs."""

    shapes: dict[Value, tuple[int, ...]]
    symbols: dict[str, Dim]
    """The size of each symbolic dimension."""
    past: int
    """How many tokens the key-value cache holds."""
    length: int
    """How many new tokens there are."""


def choose_sizes(open_shapes: Mapping[Value, Shape], guess: Guess) -> Sizes:
    """Choose a size for every open dimension of these inputs.

    A symbol gets the same size everywhere. A decoder's attention mask covers its cache and its new tokens.
    """
    return _SizeChooser(open_shapes, guess).choose()


def is_mask(value: Value) -> bool:
    """Whether an input is a mask, to judge by its name."""
    return "mask" in value.name.lower()


def is_cache(value: Value) -> bool:
    """Whether an input or output holds a key-value cache or a like state, to judge by its name."""
    return any("cache" in word or _CACHE_WORD.fullmatch(word) for word in words_in(value.name))


class _SizeChooser:
    """Settles the dimensions in order: those that weights demand, a decoder's cache and mask, the rest."""

    def __init__(self, open_shapes: Mapping[Value, Shape], guess: Guess) -> None:
        self._shapes = dict(open_shapes)
        self._guess = guess
        self._symbols: dict[str, Dim] = {}
        self._masks = [value for value, shape in open_shapes.items() if _is_decoder_mask(value, shape)]
        self._caches = [value for value, shape in open_shapes.items() if _is_decoder_cache(value, shape)]

    def choose(self) -> Sizes:
        """Choose all the sizes."""
        self._bind_required_sizes()
        token_dim = self._find_token_dim()
        length = self._guess.length
        if isinstance(token_dim, int):
            length = token_dim
        past = 0
        if self._caches:
            if self._guess.distinct and isinstance(token_dim, str):
                self._symbols.setdefault(token_dim, length)  # first, as the mask's size follows from it
            past = self._size_caches(self._preferred_past(token_dim, length))
            self._size_masks(past + length)

        shapes = {}
        # Sums such as `a + b` come last, when their symbols have sizes.
        for value in sorted(self._shapes, key=self._has_sum):
            shapes[value] = tuple(self._choose_size(value, axis) for axis in range(len(self._shapes[value])))
        return Sizes(shapes, self._symbols, past, length)

    def _bind_required_sizes(self) -> None:
        """Give each symbol the size that a weight demands of it, if one does."""
        for value, shape in self._shapes.items():
            for axis, dim in enumerate(shape):
                if not isinstance(dim, str):
                    continue
                if size := value.graph.dialect.required_size(value, axis):
                    self._symbols.setdefault(dim, size)

    def _find_token_dim(self) -> Dim:
        """The dimension that counts the new tokens: axis 1 of the first input like ids or embeddings."""
        for value, shape in self._shapes.items():
            if value in self._masks or value in self._caches:
                continue
            if len(shape) in (2, 3) and is_for_decoder(value):
                return shape[1]
        return None

    def _preferred_past(self, token_dim: Dim, length: int) -> int:
        """The number of cached tokens that the attention mask leaves room for, or else the guess."""
        if self._masks:
            mask_dim = self._shapes[self._masks[0]][-1]
            if isinstance(mask_dim, int):
                return max(0, mask_dim - length)
            if isinstance(mask_dim, str) and mask_dim == token_dim:  # only as long as the new tokens
                return 0
        return self._guess.past

    def _size_caches(self, preferred_past: int) -> int:
        """Settle each cache's sequence axis, and return the size of the last."""
        past = 0
        for cache in self._caches:
            shape = self._shapes[cache]
            axis = sequence_axis(shape)
            past = self._choose_size(cache, axis, preferred_past)
            if shape[axis] is None:
                self._shapes[cache] = (*shape[:axis], past, *shape[axis + 1 :])
        return past

    def _size_masks(self, total_length: int) -> None:
        # The symbol is ignored: exporters write `past + 1` though any number of tokens may follow.
        for mask in self._masks:
            shape = self._shapes[mask]
            if not isinstance(shape[-1], int):
                self._shapes[mask] = (*shape[:-1], total_length)

    def _choose_size(self, value: Value, axis: int, preferred: int | None = None) -> int:
        """The size of one axis. If that is still open, choose it and bind its symbol."""
        shape = self._shapes[value]
        dim = substitute(shape[axis], self._symbols)
        if isinstance(dim, int):
            return dim
        size = preferred
        if size is None:
            size = _typical_size(value, axis, shape, self._guess)
            if self._guess.distinct:
                size = self._distinct_size(size, dim, axis == len(shape) - 1)
        if dim is None:
            return value.graph.dialect.required_size(value, axis) or size
        self._symbols[dim] = size
        return size

    def _distinct_size(self, size: int, dim: Dim, is_last_axis: bool) -> int:
        """Make an image wider than high, and give each symbol for a length a size of its own."""
        if size == self._guess.image and is_last_axis:
            return size + _IMAGE_STEP
        if size == self._guess.length and dim is not None:
            while size in self._symbols.values():
                size += 2
        return size

    def _has_sum(self, value: Value) -> bool:
        return any("+" in str(dim) for dim in self._shapes[value])


def is_for_decoder(value: Value) -> bool:
    """Whether an input's name does not tie it to an encoder or to cross attention."""
    return not re.search("encoder|cross", value.name, re.IGNORECASE)


def _is_decoder_mask(value: Value, shape: Shape) -> bool:
    return is_mask(value) and is_for_decoder(value) and len(shape) > 1


def _is_decoder_cache(value: Value, shape: Shape) -> bool:
    return is_cache(value) and is_for_decoder(value) and len(shape) > 2


def sequence_axis(cache_shape: Shape) -> int:
    """The axis of a key-value cache that counts tokens."""
    open_axes = [axis for axis, dim in enumerate(cache_shape) if axis > 0 and not isinstance(dim, int)]
    for axis in reversed(open_axes):
        if re.search("past|cache|seq|len", str(cache_shape[axis]), re.IGNORECASE):
            return axis
    if open_axes:
        return open_axes[-1]
    return len(cache_shape) - 2  # as in [batch, heads, tokens, head size]


def _typical_size(value: Value, axis: int, shape: Shape, guess: Guess) -> int:
    """A size for an open axis, to judge by its symbol, its position and the nodes that read the input."""
    symbol = str(shape[axis] or "").lower()
    if symbol.isascii() and symbol.isdecimal() and len(symbol) < 8:  # an exporter has meant that size
        return int(symbol)
    if "batch" in symbol:
        return guess.batch
    if re.search("seq|len|token|time|frame|sample", symbol):
        return guess.length
    if len(shape) == 3 and axis < 2 and _feeds_recurrent_layer(value):
        # These take [time, batch, features].
        return guess.length if axis == 0 else guess.batch
    if axis == 0 and len(shape) > 1:
        return guess.batch
    if "channel" in symbol:
        return _RGB_CHANNELS
    if re.search("height|width", symbol):
        return guess.image
    is_image = len(shape) == 4 and not re.search("past|cache|mask", value.name.lower())
    if not is_image:
        return guess.length
    if axis == 1 and not any(isinstance(dim, int) for dim in shape[2:]):
        # Of three open axes, one is the channels. That is the last if a weight demands its size.
        if value.graph.dialect.required_size(value, 3):
            return guess.image
        return _RGB_CHANNELS
    return guess.image


def _feeds_recurrent_layer(value: Value) -> bool:
    return any(node.op in ("GRU", "LSTM", "RNN") and node.inputs[0] is value for node in value.consumers)
