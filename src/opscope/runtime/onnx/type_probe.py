"""Types from real runs, for tensors whose types neither the file nor inference tells."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opscope.graph.model import Value
from opscope.graph.types import ValueType
from opscope.runtime.data import type_of
from opscope.runtime.errors import RunError
from opscope.runtime.inputs.generate import GenerationOptions, generate_inputs
from opscope.runtime.inputs.samples import InputSource, load_user_samples, needed_inputs
from opscope.runtime.observing import Observed, observe_explained, run_generated
from opscope.runtime.onnx.runner import OnnxRunner


class _Probe(NamedTuple):
    """One run's results, and the size that each of the inputs' symbols had in it."""

    observed: Observed
    symbols: dict[str, int]


def probe_types(runner: OnnxRunner, wanted: list[Value], files: Sequence[str]) -> dict[Value, ValueType]:
    """Find the values' types by running the model, on the inputs in `files` or else on generated ones.

    A size is never kept as a number, since it may depend on the data. It gets an input's symbol if it
    follows that symbol through two runs of different sizes. The second run is on zeros, which changes
    the sizes that depend on the data.
    """
    model = runner.model
    inputs = needed_inputs(model, wanted)
    second = None
    if files:
        sample = load_user_samples(model, InputSource(files=files), inputs, lambda _: None)[0]
        first = _Probe(observe_explained(runner, wanted, sample), {})
    else:
        run = run_generated(runner, wanted, inputs, GenerationOptions())
        first = _Probe(run.observed, run.inputs.symbols)
        other_sizes = replace(run.guess, batch=3, length=run.guess.length + 3, past=run.guess.past + 1)
        zeros = generate_inputs(model, inputs, GenerationOptions(ranges={None: (0, 0)}), other_sizes)
        if zeros.symbols != first.symbols:
            with suppress(RunError):
                second = _Probe(runner.observe(wanted, zeros.values, model.graph), zeros.symbols)
    return {value: _type_with_symbols(value, first, second) for value in wanted if first.observed[value]}


def _type_with_symbols(value: Value, first: _Probe, second: _Probe | None) -> ValueType:
    data = first.observed[value][0]
    if not isinstance(data, np.ndarray):
        return type_of(data)
    dtype = type_of(data).dtype
    if second is None or not second.observed[value] or np.ndim(second.observed[value][0]) != data.ndim:
        return ValueType(dtype, (None,) * data.ndim)
    symbol_by_sizes: dict[tuple[int, int | None], str | None] = {}
    for symbol, size in first.symbols.items():
        sizes = (size, second.symbols.get(symbol))
        # A symbol that did not change tells nothing, and two that changed alike cannot be told apart.
        is_telling = size != second.symbols.get(symbol) and sizes not in symbol_by_sizes
        symbol_by_sizes[sizes] = symbol if is_telling else None
    other_shape = second.observed[value][0].shape
    return ValueType(dtype, tuple(symbol_by_sizes.get(sizes) for sizes in zip(data.shape, other_shape)))
