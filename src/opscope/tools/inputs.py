"""The arguments that say what a model is run on, the same in every function that takes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain, islice
from typing import Any

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Paths, as_paths, as_shapes

Samples = Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""Arrays or torch tensors by input name, for one run or for several."""
Ranges = tuple[float, float] | Mapping[str | None, tuple[float, float]]
"""The lowest and highest value to generate, for every input or by input name. None is every other input."""


def input_source(
    model: Model,
    inputs: Samples,
    load_inputs: Paths,
    input_shapes: InputShapes | str | None,
    val_range: Ranges | None,
    seed: int,
) -> InputSource:
    """Check a public function's arguments about inputs, and gather them in one object. No file is read."""
    samples = _as_numpy_samples(inputs)
    files = as_paths(load_inputs)
    shapes = as_shapes(input_shapes, model) or {}
    ranges = _as_ranges_by_name(val_range)
    source = InputSource(samples, files, GenerationOptions(shapes, ranges, seed))
    if not source.is_generated and (shapes or ranges or seed):
        conflicting = "`load_inputs=`" if files else "`inputs=`"
        raise OpscopeError(
            "`input_shapes=`, `val_range=` and `seed=` steer generated inputs, "
            f"so they do not go with {conflicting}"
        )
    return source


def _as_numpy_samples(inputs: Samples | None) -> Iterable[dict[str, Any]] | None:
    """An iterator that converts each sample when it is needed. None if there are none."""
    if inputs is None:
        return None
    if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    samples = map(_to_numpy, inputs)
    if not isinstance(inputs, Sequence):  # a generator may fill the same arrays again
        samples = map(deepcopy, samples)
    first = list(islice(samples, 1))
    if not first and isinstance(inputs, Iterator):
        raise OpscopeError("`inputs=` is an iterator that yields no sample. Has it been used before?")
    return chain(first, samples) if first else None


def _to_numpy(sample: object) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        raise OpscopeError("inputs must be a mapping by name, or several. Files go in load_inputs")
    return {name: bridge.to_numpy(data) for name, data in sample.items()}


def _as_ranges_by_name(val_range: Ranges | None) -> Mapping[str | None, tuple[float, float]]:
    if isinstance(val_range, Mapping):
        return val_range
    if val_range:
        return {None: val_range}
    return {}
