"""Saved tensors as a `Side`. It "runs" only on the inputs that they were made from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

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
        self._last = 0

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
        for step in range(len(self._samples)):
            number = (self._last + step) % len(self._samples)  # they are asked for in order
            saved = self._samples[number].inputs
            if all(
                identical(saved[value.name], data) for value, data in inputs.items() if value.name in saved
            ):
                self._last = number
                return self._samples[number].tensors
        raise NodeError("no tensors are saved for these inputs")
