"""The inputs of a language model that follow from its tokens: a mask, positions, and an empty cache."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.graph.dtypes import is_integer, numpy_dtype
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.sizes import is_cache, is_for_decoder, is_mask, sequence_axis

_TOKEN_TYPES = re.compile("token_type|segment", re.IGNORECASE)
_POSITIONS = re.compile("position", re.IGNORECASE)
_TOKENS = re.compile("ids$|tokens$|embeds$", re.IGNORECASE)


def implied_inputs(missing: Sequence[Value], given: KnownValues, with_masks: bool) -> dict[Value, Data]:
    """Data for those missing inputs that the given ones imply. Masks and token types only `with_masks`."""
    arrays = {value: data for value, data in given.items() if isinstance(data, np.ndarray)}
    tokens = [value for value, data in arrays.items() if _holds_tokens(value, data)]
    if not missing or not tokens:
        return {}
    # A model with both an encoder and a decoder names the decoder's inputs so.
    decoder_tokens = max(tokens, key=lambda value: "decoder" in value.name)
    prompt = _Prompt(arrays, decoder_tokens)
    implied = {}
    for value in missing:
        dtype, shape = value.type.dtype, value.type.shape
        if value.type.kind != "tensor" or dtype is None or shape is None:
            continue
        if not with_masks and (is_mask(value) or _TOKEN_TYPES.search(value.name)):
            continue
        data = prompt.data_for(value)
        if data is not None and _fits(data, value):
            implied[value] = np.asarray(data, numpy_dtype(dtype), order="C")
    return implied


class _Prompt:
    """What the given inputs say about a run: how many rows, new tokens and cached tokens it has."""

    def __init__(self, given: dict[Value, NDArray[Any]], tokens: Value) -> None:
        self._batch, self._length = given[tokens].shape[:2]
        self._symbols = {
            dim: size
            for value, data in given.items()
            for dim, size in zip(value.type.shape or (), data.shape)
            if isinstance(dim, str)
        }
        self._prefix = "decoder" if "decoder" in tokens.name else ""
        own = {value: data for value, data in given.items() if is_for_decoder(value)}
        masks = (data for value, data in own.items() if self._is_own_mask(value) and data.ndim == 2)
        self._mask = next(masks, None)
        self._cache = next((value for value, data in own.items() if is_cache(value) and data.ndim > 2), None)
        self._past = 0
        if self._cache is not None:
            cache = own[self._cache]
            self._past = cache.shape[sequence_axis(self._cache.type.shape or cache.shape)]

    def data_for(self, value: Value) -> NDArray[Any] | None:
        """What the input must be. None if that does not follow."""
        rank = len(value.type.shape or ())
        if is_mask(value) and rank == 2:
            if self._is_own_mask(value):
                return np.ones((self._batch, self._past + self._length))
            declared = self._declared_shape(value)
            return None if declared is None else np.ones(declared)
        if _TOKEN_TYPES.search(value.name) and rank == 2:
            return np.zeros((self._batch, self._length))
        if _POSITIONS.search(value.name) and is_integer(value.type.dtype) and rank in (1, 2):
            return self._positions(rank)
        if is_cache(value) and value.type.dtype == "bool" and rank <= 1:
            return np.full((1,) * rank, self._past > 0)
        if is_cache(value) and rank > 2:
            return self._empty_cache(value)
        return None

    def _is_own_mask(self, value: Value) -> bool:
        return is_mask(value) and is_for_decoder(value) and self._prefix in value.name

    def _positions(self, rank: int) -> NDArray[Any]:
        counting = self._past + np.arange(self._length)
        if rank == 1:
            return counting
        if self._mask is None or self._mask.shape != (self._batch, self._past + self._length):
            return np.tile(counting, (self._batch, 1))
        # Padding on the left does not count as a position.
        positions: NDArray[Any] = np.maximum(np.cumsum(self._mask != 0, axis=1) - 1, 0)
        return positions[:, self._past :]

    def _empty_cache(self, value: Value) -> NDArray[Any] | None:
        declared = value.type.shape or ()
        axis = sequence_axis(declared)
        mask_covers_more = self._mask is not None and self._mask.shape[1] > self._length
        if self._cache is not None or (mask_covers_more and not isinstance(declared[axis], int)):
            return None  # the sample has a past, and this part of it cannot be made up
        if not is_for_decoder(value) and not any(_chooses_cache(other) for other in value.graph.inputs):
            return None  # the model would attend to an empty encoder output
        shape = self._declared_shape(value, empty_axis=axis)
        return None if shape is None else np.zeros(shape)

    def _declared_shape(self, value: Value, empty_axis: int | None = None) -> tuple[int, ...] | None:
        """The input's shape with the given inputs' sizes for its symbols. None if one has no size."""
        sizes = []
        for axis, dim in enumerate(value.type.shape or ()):
            if isinstance(dim, int):
                sizes.append(dim)
            elif axis == empty_axis:
                sizes.append(0)
            elif dim in self._symbols:
                sizes.append(self._symbols[str(dim)])
            elif axis == 0 or "batch" in str(dim):
                sizes.append(self._batch)
            else:
                return None
        return tuple(sizes)


def _holds_tokens(value: Value, data: NDArray[Any]) -> bool:
    if _TOKEN_TYPES.search(value.name) or _POSITIONS.search(value.name) or not is_for_decoder(value):
        return False
    return data.ndim in (2, 3) and bool(_TOKENS.search(value.name))


def _chooses_cache(value: Value) -> bool:
    return is_cache(value) and value.type.dtype == "bool"


def _fits(data: NDArray[Any], value: Value) -> bool:
    return all(
        not isinstance(dim, int) or dim == size for dim, size in zip(value.type.shape or (), data.shape)
    )
