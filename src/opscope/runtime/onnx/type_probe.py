"""Types from real runs, for tensors whose types neither the file nor inference tells."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opscope.graph.model import Value
from opscope.graph.types import ValueType
from opscope.runtime.data import type_of
from opscope.runtime.errors import RunError
from opscope.runtime.inputs.generate import GenerationOptions, generate_inputs
from opscope.runtime.inputs.samples import InputSource, given_samples, needed_inputs
from opscope.runtime.onnx.observing import Observed, observe_explained, run_generated
from opscope.runtime.onnx.runner import Runner


def probe_types(runner: Runner, wanted: list[Value], files: Sequence[str]) -> dict[Value, ValueType]:
    """A size is never kept as a number, since it may depend on the data.

    It gets an input's symbol if it follows that symbol through two runs of different sizes, one of them
    on zeros, which moves what depends on the data.
    """
    model = runner.model
    inputs = needed_inputs(model, wanted)
    runs: list[tuple[Observed, dict[str, int]]] = []
    if files:
        known = given_samples(model, InputSource(files=files), inputs, lambda _: None)[0]
        runs.append((observe_explained(runner, wanted, known), {}))
    else:
        first = run_generated(runner, wanted, inputs, GenerationOptions())
        runs.append((first.observed, first.inputs.symbols))
        other = replace(first.guess, batch=3, length=first.guess.length + 3, past=first.guess.past + 1)
        second = generate_inputs(model, inputs, GenerationOptions(ranges={None: (0, 0)}), other)
        if second.symbols != first.inputs.symbols:
            with suppress(RunError):
                runs.append((runner.observe(wanted, second.values, model.graph), second.symbols))
    return {value: _open_type(value, runs) for value in wanted if runs[0][0][value]}


def _open_type(value: Value, runs: list[tuple[Observed, dict[str, int]]]) -> ValueType:
    held = runs[0][0][value][0]
    if not isinstance(held, np.ndarray):
        return type_of(held)
    dims: list[str | None] = [None] * held.ndim
    if len(runs) == 2 and runs[1][0][value] and np.ndim(other := runs[1][0][value][0]) == held.ndim:
        moves = {symbol: (size, runs[1][1].get(symbol)) for symbol, size in runs[0][1].items()}
        # Two symbols that moved alike cannot be told apart.
        sure = {move: symbol for symbol, move in moves.items() if list(moves.values()).count(move) == 1}
        dims = [sure.get(move) if move[0] != move[1] else None for move in zip(held.shape, other.shape)]
    return ValueType(type_of(held).dtype, tuple(dims))
