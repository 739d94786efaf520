"""The samples to run a model on: from memory, from files, or generated. A sample is one value per input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opscope.analysis.cuts import cut_between, needed_in_graph
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.conform import conform_sample, feedable_inputs
from opscope.runtime.inputs.files import load_inputs, paths_in
from opscope.runtime.inputs.generate import GenerationOptions


@dataclass(frozen=True, slots=True)
class InputSource:
    """Where a model's inputs come from: samples in memory and in files, or else generation."""

    samples: Sequence[Mapping[str, Data]] = ()
    files: Sequence[str] = ()
    """Each is a path, or `NAME=PATH` for a file that holds one input."""
    generation: GenerationOptions = field(default_factory=GenerationOptions)

    @property
    def is_generated(self) -> bool:
        """Whether the inputs have to be generated, as the user supplied none."""
        return not self.samples and not self.files

    @property
    def paths(self) -> list[str]:
        """The paths in `files`, without any `NAME=`."""
        return paths_in(self.files)

    def load(self, model: Model) -> list[Mapping[str, Data]]:
        """The samples in memory, then those in the files. They are not yet checked against the model."""
        samples = list(self.samples)
        if self.files:
            samples += load_inputs(model, self.files)
        return samples


def needed_inputs(model: Model, wanted: Sequence[Value]) -> list[Value]:
    """The inputs that the wanted values depend on, in the model's order."""
    reached = set(cut_between((), needed_in_graph(wanted, model.graph)).inputs)
    return [value for value in model.graph.inputs if value in reached]


def load_user_samples(
    model: Model, source: InputSource, needed: Sequence[Value], warn: Warn
) -> list[KnownValues]:
    """Load the user's samples, and check and cast them for the model. Each must have the `needed` inputs."""
    raw_samples = source.load(model)
    inputs = feedable_inputs(model)
    samples: list[KnownValues] = []
    for number, sample in enumerate(raw_samples):
        # Extra names are allowed, so that a file of all a model's tensors can feed any part of it.
        extra_names = [name for name in sample if name not in inputs]
        if extra_names and all(value.name in sample for value in needed):
            warn(f"not inputs of the model, and ignored: {quote_names(extra_names, 3)}")
            sample = {name: data for name, data in sample.items() if name in inputs}
        try:
            samples.append(conform_sample(model, sample, needed, warn))
        except OpscopeError as error:
            message = str(error)
            if len(raw_samples) > 1:
                message = f"sample {number}: {message}"
            raise OpscopeError(message) from None
    return samples
