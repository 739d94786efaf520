"""Samples that can be joined into a batch, and that differ enough to show whether a model mixes its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.inputs.generate import GenerationOptions, generate_inputs
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.samples.generated import generate_samples
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.edit.other_sizes import SAMPLES


def rows_among(samples: Sequence[KnownValues]) -> list[KnownValues]:
    """The first of the user's samples, and a few more of its shapes."""
    types = [{value: type_of(data) for value, data in sample.items()} for sample in samples]
    return [sample for sample, own in zip(samples, types) if own == types[0]][:SAMPLES]


def generated_rows(side: OnnxSide, options: GenerationOptions) -> Iterator[list[KnownValues]]:
    """Yield samples of one shape, once for each setting of the model's flags with which it runs."""
    model, outputs = side.model, side.model.graph.outputs
    guess = side.find_guess(outputs, options)
    lowest = guess.integers[0]
    rows: list[KnownValues] = []
    for draw, varied in enumerate(
        [guess, replace(guess, padded=True), replace(guess, integers=(lowest, lowest))]
    ):
        row = generate_inputs(model, model.graph.inputs, options, replace(varied, draw=draw)).values
        if side.try_run(outputs, row) is None:
            row = generate_inputs(model, model.graph.inputs, options, replace(guess, draw=draw)).values
        rows.append(row)
    yield rows

    seen = [_settings_in(rows[0])]
    for sample in generate_samples(Pairing(side, side, (), lambda _: None), options, True) if seen[0] else ():
        settings = {value: data for value, data in _settings_in(sample.reference).items() if value in seen[0]}
        if settings not in seen:
            seen.append(settings)
            others = [{**row, **{value: sample.reference[value] for value in settings}} for row in rows]
            if all(side.try_run(outputs, row) is not None for row in others):
                yield list(others)


def _settings_in(sample: KnownValues) -> dict[Value, Data]:
    """The values of the flags and single integers, which may choose a branch."""
    return {
        value: data.item()
        for value, data in sample.items()
        if isinstance(data, np.ndarray) and data.size == 1 and data.dtype.kind in "biu"
    }
