"""Saved tensors as a `Side`. It "runs" only on the inputs that they were made from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import NodeError
from opscope.runtime.metrics import identical
from opscope.runtime.recording import Recording
from opscope.runtime.side import OpaqueSide


class SavedSample(NamedTuple):
    """One run that was saved."""

    inputs: Mapping[str, Data]
    tensors: Mapping[str, Data]


class SavedOutput(NamedTuple):
    """Where a model's output is in a dump."""

    name: str
    to_models_form: Callable[[Data], Data]


class DumpSide(OpaqueSide):
    """Its graph has the inputs of the model that it is compared with, and those outputs that it holds."""

    def __init__(
        self, model: Model, samples: Sequence[SavedSample], outputs: Mapping[str, SavedOutput]
    ) -> None:
        super().__init__(
            model, f"{len(samples[0].tensors):,} saved tensor{'s' * (len(samples[0].tensors) != 1)}"
        )
        self._samples: Sequence[SavedSample] = samples
        self._outputs = outputs
        self._number = Value("sample number", model.graph)

    def tag_sample(self, inputs: dict[Value, Data], number: int) -> None:
        inputs[self._number] = np.array(number)  # the same inputs may have been run and saved several times

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        tensors = self._saved_for(inputs)
        saved = [self._outputs[value.name] for value in outputs]
        return [output.to_models_form(tensors[output.name]) for output in saved]

    def record(self, outputs: Sequence[Value], inputs: KnownValues) -> Recording:
        tensors = self._saved_for(inputs)
        values = {name: Value(name, self.model.graph) for name in tensors}
        recording = Recording({values[name]: data for name, data in tensors.items()}, [], any_layout=True)
        for output, data in zip(outputs, self.run(outputs, inputs)):
            value = values[self._outputs[output.name].name]
            recording.tensors[value] = data
            recording.outputs.append(value)
        return recording

    def _saved_for(self, inputs: KnownValues) -> Mapping[str, Data]:
        saved = self._samples[int(inputs.get(self._number, 0))]
        for value, data in inputs.items():
            if value.name in saved.inputs and not identical(saved.inputs[value.name], data):
                raise NodeError("no tensors are saved for these inputs")
        return saved.tensors
