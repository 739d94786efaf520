"""Looking a tensor up in a recording, by its values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.fingerprints import fingerprint
from opscope.runtime.metrics import Array, is_float_array, relative_error
from opscope.runtime.recording import Recording

_OUTLIER_FACTOR = 8
_MAX_PERMUTED_RANK = 5
_MAX_LAYOUTS = 6
CHANNELS_FIRST = (0, 3, 1, 2)
"""The transposition of a channels-last image."""


class Option(NamedTuple):
    """A recorded tensor, in a layout in which it may stand for another."""

    value: Value
    axes: tuple[int, ...] | None = None
    """How it is transposed. None if its elements are in the same order."""


class RecordingIndex:
    """The recorded tensors by their size, each with a few of its elements as a fingerprint."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._by_size: dict[int, list[Value]] = {}
        for value, data in recording.tensors.items():
            is_numbers = isinstance(data, np.ndarray) and data.size and data.dtype.kind not in "OSUc"
            if is_numbers and value not in recording.aliases:
                self._by_size.setdefault(data.size, []).append(value)
        self.count = sum(map(len, self._by_size.values()))
        self._stacks: dict[object, tuple[list[Option], Array]] = {}

    def options(self, data: Array) -> list[Option]:
        """All that could stand for a tensor of this shape and kind, in the recording's order."""
        return self._stack_for(data)[0]

    def nearest(self, data: Data, count: int = 3) -> list[tuple[float, Option]]:
        """The most similar tensors with their relative distances, the earliest of equals first.

        There are none for a tensor that says too little to be told from others, such as one of all ones.
        """
        if not isinstance(data, np.ndarray) or data.size not in self._by_size or data.dtype.kind in "OSUc":
            return []
        own = _fingerprint(data)
        options, fingerprints = self._stack_for(data)
        if not options or not _is_telling(own):
            return []
        distances = np.linalg.norm(fingerprints - own, axis=1) / np.linalg.norm(own)
        return [(float(distances[at]), options[at]) for at in np.argsort(distances, kind="stable")[:count]]

    def read(self, option: Option, like: Array) -> Array:
        """A recorded tensor with the layout of another, and its shape if they have as many elements."""
        data = transposed(self.recording.tensors[option.value], option.axes, like.shape)
        return np.ascontiguousarray(data).reshape(like.shape if data.size == like.size else data.shape)

    def error(self, option: Option, data: Array) -> float:
        """The relative L2 error of a tensor against a recorded one."""
        return error_between(self.read(option, data), data)

    def _stack_for(self, data: Array) -> tuple[list[Option], Array]:
        key = (data.shape if self.recording.any_layout else data.size, is_float_array(data))
        if key not in self._stacks:
            options, fingerprints = [], []
            for value in self._by_size.get(data.size, ()):
                recorded = self.recording.tensors[value]
                # Text formats keep no types, so saved integers may have become floats.
                has_types = not self.recording.any_layout or self.recording.side is not None
                if is_float_array(recorded) != is_float_array(data) and has_types:
                    continue
                for axes in layouts(recorded.shape, data.shape) if self.recording.any_layout else [None]:
                    options.append(Option(value, axes))
                    fingerprints.append(_fingerprint(transposed(recorded, axes, data.shape)))
            self._stacks[key] = options, np.array(fingerprints)
        return self._stacks[key]


def layouts(shape: Sequence[int], wanted: Sequence[int]) -> Iterator[tuple[int, ...] | None]:
    """None for the same order of elements, and then the transpositions that give the wanted sizes."""
    yield None
    if len(shape) == 1 and len(wanted) == 4 and wanted[1] > 1 and wanted[2] * wanted[3] > 1:
        yield CHANNELS_FIRST
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    sizes = [size for size in wanted if size != 1]
    if len(axes) == len(sizes) <= _MAX_PERMUTED_RANK:
        orders = (
            order for order in islice(permutations(axes), 1, None) if [shape[axis] for axis in order] == sizes
        )
        yield from ((*ones, *order) for order in islice(orders, _MAX_LAYOUTS))


def transposed(data: Array, axes: tuple[int, ...] | None, wanted: Sequence[int]) -> Array:
    """A tensor in one of its `layouts`. A flat one first gets the sizes that this turns into `wanted`."""
    if axes is not None and data.ndim == 1 and len(axes) == len(wanted) and data.size == math.prod(wanted):
        data = data.reshape([wanted[axis] for axis in np.argsort(axes)])
    if axes is None or data.ndim != len(axes):
        return data
    return data.transpose(axes)


def error_between(expected: Data, actual: Data) -> float:
    """The relative L2 error, with narrow floats widened first, as that is far quicker."""
    both = [
        data.astype(np.float32) if is_float_array(data) and data.itemsize < 4 else data
        for data in (expected, actual)
    ]
    return relative_error(both[0], both[1], ignore_huge_negatives=True)


def _fingerprint(data: Array) -> Array:
    """A tensor's fingerprint with its outliers clipped."""
    elements = fingerprint(data)
    # A language model has a few massive activations, beside which any two layers' tensors would look equal.
    rank = 9 * len(elements) // 10
    limit = _OUTLIER_FACTOR * np.partition(np.abs(elements), rank)[rank]
    return elements.clip(-limit, limit) if limit else elements


def _is_telling(elements: Array) -> bool:
    if len(elements) == 1:
        return not math.isclose(elements[0], round(elements[0]))
    return bool(np.ptp(elements))
