"""Trying a model whose sizes were freed at sizes that the original does not take."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import relative_error
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.verdict_text import figure

SAMPLES = 3
_TOLERANCE = 1e-3
"""Kernels round differently for another batch."""
_BATCH_NAME = re.compile(r".*batch.*|n|b|bs")
_LENGTH_NAME = re.compile(r".*(seq|len|time|frame|token|step).*|t|l|s")


class FreedSize(NamedTuple):
    """A fixed size that has been opened."""

    symbol: str
    axes: Mapping[str, int]
    """Where it stands, by the input's name."""
    old: int
    wanted: int | None
    """None if it stays open."""


class WrongError(Exception):
    """An edit has broken the model. The message says how."""


def try_other_sizes(
    original: OnnxSide, freed: OnnxSide, sizes: Sequence[FreedSize], samples: Sequence[KnownValues]
) -> Iterator[str]:
    """Join and cut samples along the freed axes. Yields notes on what that cannot show.

    Raises:
        WrongError: The model fails, or the rows of a batch are not what they give one by one.
    """
    try_batches(original, freed, sizes, samples)
    if lengths := [size for size in sizes if not _is_batch(original.model, size)]:
        yield _try_lengths(freed, lengths, samples)


def try_batches(
    original: OnnxSide, freed: OnnxSide, sizes: Sequence[FreedSize], samples: Sequence[KnownValues]
) -> None:
    """The same, for only those sizes that are a batch."""
    for size in sizes:
        if _is_batch(original.model, size):
            _try_batch(original, freed, size, samples)


def _is_batch(model: Model, size: FreedSize) -> bool:
    """Whether the results along this axis should be those of its rows alone."""
    if any(node.category == "random" for node in model.graph.nodes):
        return False
    for value in model.graph.inputs:
        for node in value.consumers if value.name in size.axes else ():
            if node.op in ("GRU", "LSTM", "RNN") and node.inputs[0] is value:
                return size.axes[value.name] == (0 if node.attributes.get("layout") else 1)
    name = size.symbol.lower()
    if size.wanted is None and (_BATCH_NAME.fullmatch(name) or _LENGTH_NAME.fullmatch(name)):
        return _BATCH_NAME.fullmatch(name) is not None
    return 0 in size.axes.values()


def _try_batch(original: OnnxSide, freed: OnnxSide, size: FreedSize, samples: Sequence[KnownValues]) -> None:
    outputs = original.model.graph.outputs
    # The other inputs cannot differ between the parts.
    parts = [
        {value: (one if value.name in size.axes else samples[0])[value] for value in one} for one in samples
    ]
    alone = [original.run(outputs, part) for part in parts]
    for count in [size.wanted] if size.wanted else sorted({SAMPLES * size.old, 1} - {size.old}, reverse=True):
        together = _run(freed, _resized(parts, {size.symbol: count}, [size]), f"a batch of {count}")
        for number, (value, actual) in enumerate(zip(outputs, together)):
            error = _error_of_rows([results[number] for results in alone], actual, count / size.old)
            if error > _TOLERANCE:
                how = (
                    f"the error is {figure(error)}" if math.isfinite(error) else f"it is {list(actual.shape)}"
                )
                raise WrongError(
                    f"In a batch of {count}, '{value.name}' is not what the rows give one by one: {how}. "
                    "The model mixes them, or has the batch baked in elsewhere. "
                    "If this size is no batch, name it `sequence`."
                )


def _error_of_rows(parts: Sequence[Data], actual: Data, growth: float) -> float:
    """How far an output is from the parts that it should consist of."""
    if not isinstance(actual, np.ndarray) or len({np.shape(part) for part in parts}) > 1:
        return 0
    grown = [axis for axis, (old, new) in enumerate(zip(parts[0].shape, actual.shape)) if new != old]
    if actual.ndim != parts[0].ndim or len(grown) > 1:
        return math.inf
    if not grown:  # such as a constant
        return max(relative_error(part, actual) for part in parts)
    return relative_error(_joined(parts, grown[0], round(growth * parts[0].shape[grown[0]])), actual)


def _try_lengths(freed: OnnxSide, sizes: Sequence[FreedSize], samples: Sequence[KnownValues]) -> str:
    """Each size grows by a factor of its own, so that one cannot pass for another. Or else they shrink."""
    larger = {size.symbol: size.wanted or (number + 2) * size.old for number, size in enumerate(sizes)}
    smaller = {size.symbol: size.wanted or max(1, size.old // 2) for size in sizes}

    def run(counts: Mapping[str, int]) -> str:
        each = (f"{'size' if size.wanted else size.symbol} {counts[size.symbol]}" for size in sizes)
        words = ", ".join(dict.fromkeys(each))
        _run(freed, _resized(samples, counts, sizes), words)
        return f"It runs at {words} too, but the original does not, so those results were not compared."

    try:
        return run(larger)
    except WrongError as failure:
        if smaller == larger or any(smaller[size.symbol] == size.old for size in sizes):
            raise
        try:  # a table of positions may rightly limit a length
            return f"{run(smaller)} {failure}"
        except WrongError:
            raise failure from None


def _resized(
    samples: Sequence[KnownValues], counts: Mapping[str, int], sizes: Sequence[FreedSize]
) -> dict[str, Data]:
    resized = {}
    for value in samples[0]:
        parts = [sample[value] for sample in samples]
        for size in sizes:
            if value.name in size.axes:
                parts = [_joined(parts, size.axes[value.name], counts[size.symbol])]
        resized[value.name] = parts[0]
    return resized


def _joined(parts: Sequence[Data], axis: int, count: int) -> Data:
    """So many slices of the parts, which are repeated if they have too few."""
    return np.take(np.concatenate(parts, axis), range(count), axis, mode="wrap")


def _run(side: OnnxSide, named: Mapping[str, Data], sizes: str) -> list[Data]:
    inputs: dict[Value, Data] = {value: named[value.name] for value in side.model.graph.inputs}
    try:
        return side.run(side.model.graph.outputs, inputs)
    except OpscopeError as error:
        raise WrongError(f"At {sizes}, {error}. The old size is baked in there, or before.") from None
