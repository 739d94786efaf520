"""The samples of a repair: those that steer the search, and those that are held out of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.data import Data
from opscope.runtime.inputs.samples import InputSource
from opscope.tools.blame.samples.generated import generate_samples
from opscope.tools.blame.samples.pairing import Pairing

_HELD_OUT_EVERY = 4


def user_number(index: int) -> int:
    """Which of the user's samples is at this place among those of the search, if some are held out."""
    return index + (index + _HELD_OUT_EVERY - 2) // (_HELD_OUT_EVERY - 1)


class StoredSamples:
    """Samples by name that can be read again and again. What the memory budget does not hold is on disk."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._entries: list[dict[str, Data]] = []

    def append(self, sample: Mapping[str, Data]) -> None:
        """Add one."""
        self._entries.append({name: self._budget.store(data) for name, data in sample.items()})

    def __iter__(self) -> Iterator[dict[str, Data]]:
        for entry in self._entries:
            yield {name: self._budget.load(data) for name, data in entry.items()}

    def __len__(self) -> int:
        return len(self._entries)


class Split(NamedTuple):
    """What the search may see, and what the result is judged on."""

    search: StoredSamples
    final: InputSource
    is_held_out: bool
    """Whether the two have no sample in common."""


def split_samples(pairing: Pairing, source: InputSource, budget: MemoryBudget, hold_out: bool) -> Split:
    """With `hold_out`, every fourth sample is kept from the search. Generated ones get another seed."""
    search, held_out = StoredSamples(budget), StoredSamples(budget)
    if source.is_generated:
        for sample in generate_samples(pairing, source.generation):
            search.append({value.name: data for value, data in sample.reference.items()})
        if not hold_out:
            return Split(search, source, False)
        generation = replace(source.generation, seed=source.generation.seed + 1)
        return Split(search, replace(source, generation=generation), True)

    for number, named in enumerate(source.load(pairing.reference.side.model)):
        try:
            pairing.sample_from(named)
        except OpscopeError as error:  # here its number is still the user's
            raise OpscopeError(f"sample {number}: {error}") from None
        if hold_out and number % _HELD_OUT_EVERY == 1:
            held_out.append(named)
        else:
            search.append(named)
    if not search:
        raise OpscopeError("the files given with `load_inputs=` hold no sample")
    return Split(search, InputSource(held_out or search), bool(held_out))
