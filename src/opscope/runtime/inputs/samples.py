"""The samples to run a model on: from memory, from files, or generated. A sample is one value per input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opscope.analysis.cuts import cut_between, needed_in_graph
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.conform import conform_sample, feedable_inputs, match_names
from opscope.runtime.inputs.files import load_inputs, paths_in
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.implied import implied_inputs


@dataclass(frozen=True, slots=True)
class InputSource:
    """Where a model's inputs come from: samples in memory and in files, or else generation."""

    samples: Iterable[Mapping[str, Data]] | None = None
    """It may be an iterator, which can be read only once."""
    files: Sequence[str] = ()
    """Each is a path, or `NAME=PATH` for a file that holds one input."""
    generation: GenerationOptions = field(default_factory=GenerationOptions)
    also_generate: bool = False
    """Whether the samples are only examples, and others are to be generated too."""

    @property
    def is_generated(self) -> bool:
        """Whether the inputs have to be generated, as the user supplied none."""
        return self.samples is None and not self.files

    @property
    def paths(self) -> list[str]:
        """The paths in `files`, without any `NAME=`."""
        return paths_in(self.files)

    def load(self, model: Model) -> Iterator[Mapping[str, Data]]:
        """Yield the samples in memory, then those in the files. They are not checked against the model."""
        if self.samples is not None:
            yield from self.samples
        yield from load_inputs(model, self.files)


def needed_inputs(model: Model, wanted: Sequence[Value]) -> list[Value]:
    """The inputs that the wanted values depend on, in the model's order."""
    reached = set(cut_between((), needed_in_graph(wanted, model.graph)).inputs)
    return [value for value in model.graph.inputs if value in reached]


def complete_sample(
    model: Model, sample: Mapping[str, Data], needed: Sequence[Value], warn: Warn, has_other_names: bool
) -> tuple[dict[Value, Data], list[Value]]:
    """Check and cast a sample, and add the `needed` inputs that it implies. Returns it, and those inputs.

    `has_other_names` says that the user also gave names that no input has. One may be a misspelt mask.
    """
    given = conform_sample(model, sample, (), warn)
    missing = [value for value in needed if value not in given]
    implied = implied_inputs(missing, given, with_masks=not has_other_names)
    match_names(model, sample, [value for value in missing if value not in implied])
    return dict.fromkeys(needed) | given | implied, list(implied)


def load_user_samples(
    model: Model, source: InputSource, needed: Sequence[Value], warn: Warn
) -> list[KnownValues]:
    """Load the user's samples, and check and cast them for the model. Each must have the `needed` inputs."""
    raw_samples = list(source.load(model))
    samples: list[KnownValues] = []
    for number, sample in enumerate(raw_samples):
        try:
            samples.append(_prepare(model, sample, needed, warn))
        except OpscopeError as error:
            prefix = f"sample {number}: " if len(raw_samples) > 1 else ""
            raise OpscopeError(f"{prefix}{error}") from None
    return samples


def _prepare(model: Model, sample: Mapping[str, Data], needed: Sequence[Value], warn: Warn) -> KnownValues:
    # Extra names are allowed, so that a file of all a model's tensors can feed any part of it.
    inputs = feedable_inputs(model)
    extra_names = [name for name in sample if name not in inputs]
    own = {name: data for name, data in sample.items() if name in inputs}
    try:
        completed, implied = complete_sample(model, own, needed, warn, bool(extra_names))
    except OpscopeError:
        if not all(value.name in sample for value in needed):
            match_names(model, sample, ())  # a misspelt name is the better error
        raise
    if extra_names:
        warn(f"not inputs of the model, and ignored: {quote_names(extra_names, 3)}")
    if implied:
        warn(f"not given, and so generated to fit: {quote_names([value.name for value in implied], 3)}")
    return completed
