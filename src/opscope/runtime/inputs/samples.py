"""The samples to run a model on: from memory, from files, or generated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opscope.analysis.cuts import cut_between, needed_in_graph
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.conform import conform_sample, feedable
from opscope.runtime.inputs.files import load_inputs, paths_in
from opscope.runtime.inputs.generate import GenerationOptions


@dataclass(frozen=True, slots=True)
class InputSource:
    """Where the inputs come from: samples in memory and files, or else the recipe."""

    samples: Sequence[Mapping[str, Data]] = ()
    files: Sequence[str] = ()
    generation: GenerationOptions = field(default_factory=GenerationOptions)

    @property
    def is_generated(self) -> bool:
        return not self.samples and not self.files

    @property
    def paths(self) -> list[str]:
        return paths_in(self.files)

    def given(self, model: Model) -> list[Mapping[str, Data]]:
        """The samples in memory and those in the files, not yet checked."""
        return [*self.samples, *(load_inputs(model, self.files) if self.files else ())]


def needed_inputs(model: Model, wanted: Sequence[Value]) -> list[Value]:
    reached = set(cut_between((), needed_in_graph(wanted, model.graph)).inputs)
    return [value for value in model.graph.inputs if value in reached]


def given_samples(model: Model, feed: InputSource, needed: Sequence[Value], warn: Warn) -> list[KnownValues]:
    raw = feed.given(model)
    inputs = feedable(model)
    samples: list[KnownValues] = []
    for number, sample in enumerate(raw):
        # A file of all a model's tensors can feed any part of it.
        if (extra := [name for name in sample if name not in inputs]) and all(
            v.name in sample for v in needed
        ):
            warn(f"not inputs of the model, and ignored: {quoted(extra, 3)}")
            sample = {name: held for name, held in sample.items() if name in inputs}
        try:
            samples.append(conform_sample(model, sample, needed, warn))
        except OpscopeError as error:
            raise OpscopeError(f"sample {number}: {error}" if len(raw) > 1 else str(error)) from None
    return samples
