"""Generating a few samples that between them show what one sample would hide.

The first has the plainest sizes at which the reference runs. Two more have other sizes, padding and signs.
Then come samples that set each switch the other way, and that take the branches that none has taken yet.
A sample on which the reference fails is dropped, since many models only run at some sizes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from opscope.analysis.names import resolve_input_patterns
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import is_float
from opscope.graph.model import Value
from opscope.graph.types import Dim
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.generate import (
    PADDED,
    SIGNED,
    GenerationOptions,
    Range,
    generate_inputs,
    padded_mask,
    ranges_by_input,
)
from opscope.runtime.inputs.sizes import Guess, is_cache, is_mask
from opscope.runtime.metrics import has_no_numbers, is_float_array
from opscope.tools.blame.samples.branches import Branches
from opscope.tools.blame.samples.pairing import Pairing, Sample, rejection
from opscope.tools.blame.samples.sizes import open_sizes
from opscope.tools.blame.samples.switches import find_deciders, padding_token, switch_values, values_around

_MAX_SAMPLES = 16
_MAX_BRANCH_ATTEMPTS = 32
_MAX_LENGTH, _MAX_BATCH = 2048, 17
_LARGE_SAMPLE = 100_000
"""A sample with more elements is varied with smaller batches, so as to need little more memory."""


class _Recipe(NamedTuple):
    """How a sample is generated."""

    guess: Guess
    ranges: Mapping[str, Range] = {}
    """For inputs that get other values than usual, by name."""


def generate_samples(pairing: Pairing, options: GenerationOptions, is_brief: bool = False) -> list[Sample]:
    """Generate the samples. The reference runs on all of them."""
    return _Generator(pairing, _with_candidates_sizes(pairing, options), is_brief).generate()


class _Generator:
    """Tries recipes, and keeps the samples that are new and that the reference accepts."""

    def __init__(self, pairing: Pairing, options: GenerationOptions, is_brief: bool) -> None:
        self._pairing = pairing
        self._added_length = 1 if is_brief else 11
        self._reference = pairing.reference
        self._options = options
        self._pinned = ranges_by_input(self._reference.side.model, options.ranges)
        self._samples: list[Sample] = []
        self._recipes: list[_Recipe] = []
        self._runs: dict[Hashable, bool] = {}
        self._added: set[Hashable] = set()
        self._last_run: tuple[_Recipe, list[Data] | None] | None = None

    def generate(self) -> list[Sample]:
        reference = self._reference
        try:
            first = _Recipe(reference.side.find_guess(reference.outputs, self._options))
        except RejectedError as error:
            raise rejection(reference.side, "reference", error) from None
        self._add_first(first)
        for draw, changes in enumerate(self._other_sizes(first.guess), 1):
            self._add(_Recipe(self._most_changed(replace(first.guess, draw=draw), changes)))
        self._add_switches()
        self._add_branches()
        if len(self._samples) > 1:
            if self._is_accepted(first):
                self._samples[0].expected = self._outputs_of(first)
            else:  # it runs, but only makes NaN
                del self._samples[0]
        for number, sample in enumerate(self._samples):
            sample.number = number
        return self._samples

    def _add_first(self, recipe: _Recipe) -> None:
        named, signature = self._generate(recipe)
        try:
            self._keep(self._pairing.sample_from(named), recipe, signature)
        except OpscopeError as error:
            raise OpscopeError(f"{error}. Give inputs for both models with `load_inputs=`") from None

    def _other_sizes(self, first: Guess) -> list[dict[str, Sequence[Any]]]:
        """For each further sample, the fields of the guess that change, and the values to try for each."""
        elements = sum(getattr(data, "size", 1) for data in self._samples[0].reference.values())
        batches = (2, 1) if elements > _LARGE_SAMPLE else (3, 2)
        longer: dict[str, Sequence[Any]] = {
            "batch": [batches[0], 2 * first.batch],
            "past": [0],  # a padded prompt
            "padded": [True],
            "length": [first.length + self._added_length, 2 * first.length],
            "image": [first.image - 64, 128],
            "distinct": [True],
            "scalar": [1.5],
        }
        shorter: dict[str, Sequence[Any]] = {
            "batch": [batches[1]],
            "image": [first.image + 33, first.image + 32],  # only odd sides show how a size is rounded
            "scalar": [0.5],
        }
        if not (self._reference.side.is_calibrated() or self._pairing.candidate.side.is_calibrated()):
            shorter["signed"] = [True]
        if any(map(is_cache, self._reference.graph.inputs)):
            shorter |= {"length": [1], "past": [7]}  # one step of decoding
        else:
            shorter |= {"length": [first.length // 2 + 1, first.length // 2]}
        return [longer, shorter]

    def _most_changed(self, guess: Guess, changes: Mapping[str, Sequence[Any]]) -> Guess:
        """The guess with all the changes or, if the reference fails on that, with those that it accepts."""
        changed = replace(guess, **{name: values[0] for name, values in changes.items()})
        if self._is_accepted(_Recipe(changed)):
            return changed
        for name, values in changes.items():
            attempts = (replace(guess, **{name: value}) for value in values)
            guess = next((attempt for attempt in attempts if self._is_accepted(_Recipe(attempt))), guess)
        return guess

    def _add_switches(self) -> None:
        """Give each flag, and each single number that is compared with a constant, all its values."""
        counterparts = {original: value for value, original in self._pairing.input_pairs.items()}
        for value in self._reference.graph.inputs:
            if value.name in self._pinned or not _is_single(self._samples[0].reference.get(value)):
                continue
            for number in switch_values(value) + switch_values(counterparts.get(value, value)):
                if not any(np.all(sample.reference[value] == number) for sample in self._samples):
                    attempts = (_with_range(recipe, value, number, number) for recipe in self._recipes[:3])
                    any(map(self._add, attempts))  # stops at the first that runs

    def _add_branches(self) -> None:
        """Look for samples that take the branches of either model that none has taken."""
        pairing = self._pairing
        for paired in (pairing.reference, pairing.candidate):
            branches = Branches(paired.side, paired.outputs)

            def inputs_of(
                sample: Sample, is_reference: bool = paired is pairing.reference
            ) -> dict[Value, Data]:
                return sample.reference if is_reference else sample.candidate

            for sample in self._samples:
                branches.record(inputs_of(sample))
            for recipe in islice(self._branch_attempts(branches, paired.graph.inputs), _MAX_BRANCH_ATTEMPTS):
                if not branches.not_taken:
                    break
                made = self._make(recipe)
                if made and branches.new_in(inputs_of(made[0])) and self._add(recipe):
                    branches.record(inputs_of(made[0]))
            if branches.labels:
                paired.side.release_memory()

    def _branch_attempts(self, branches: Branches, inputs: Sequence[Value]) -> Iterator[_Recipe]:
        """Recipes that change what the open conditions depend on. Each that is kept is varied in turn."""
        for recipe in self._recipes:  # grows
            deciders = find_deciders(branches.open_conditions(), inputs)
            if deciders.depend_on_sizes:
                for guess in dict.fromkeys(_guesses_around(recipe.guess, deciders.constants)):
                    yield recipe._replace(guess=guess)
            all_at_constants = recipe
            for value in deciders.inputs:
                original = self._pairing.input_pairs.get(value, value)
                data = self._samples[0].reference.get(original)
                if original.name in self._pinned or not isinstance(data, np.ndarray):
                    continue
                if data.size == 1 and (numbers := switch_values(value)):
                    all_at_constants = _with_range(all_at_constants, original, numbers[0], numbers[0])
                    yield all_at_constants
                elif not (is_cache(value) and data.ndim > 2):
                    for low, high in dict.fromkeys(_ranges_around(value, data, deciders.constants)):
                        yield _with_range(recipe, original, low, high)
                if data.size == 1:
                    yield from (
                        _with_range(recipe, original, number, number) for number in switch_values(value)
                    )

    def _add(self, recipe: _Recipe) -> bool:
        """Keep the recipe's sample if it is of a new kind, and the reference runs on it."""
        made = self._make(recipe)
        if made is None or made[1] in self._added or len(self._samples) >= _MAX_SAMPLES:
            return False
        if not self._is_accepted(recipe):
            return False
        self._keep(made[0], recipe, made[1])
        return True

    def _keep(self, sample: Sample, recipe: _Recipe, signature: tuple[tuple[Any, str], ...]) -> None:
        words = [f"{name} {size}" for name, size in open_sizes(sample.reference).items()]
        for value, (_, generated_as) in zip(self._reference.graph.inputs, signature):
            data = sample.reference.get(value)
            if generated_as == PADDED or (generated_as == SIGNED and not is_cache(value)):
                words.append(f"{value.name} {generated_as}")
            elif _is_single(data) and value.type.shape in ((), (1,)):
                words.append(f"{value.name} {_single_text(data)}")
            elif value.name in recipe.ranges:
                words.append(f"{value.name} {generated_as}")
        sample.description, sample.expected = ", ".join(words), self._outputs_of(recipe)
        self._samples.append(sample)
        self._recipes.append(recipe)
        self._added.add(signature)

    def _outputs_of(self, recipe: _Recipe) -> list[Data] | None:
        """The reference's outputs, if its last run was for this recipe."""
        return self._last_run[1] if self._last_run and self._last_run[0] == recipe else None

    def _is_accepted(self, recipe: _Recipe) -> bool:
        """Whether both models declare that they take the sample, and the reference makes numbers of it."""
        made = self._make(recipe)
        if made is None:
            return False
        sample, signature = made
        if signature not in self._runs:
            outputs = self._reference.side.try_run(self._reference.outputs, sample.reference)
            self._last_run = recipe, outputs
            # Negative values that make any NaN, as before a Log, are not what the model is for.
            is_unusable = _has_nan if recipe.guess.signed else has_no_numbers
            self._runs[signature] = outputs is not None and not any(map(is_unusable, outputs))
        return self._runs[signature]

    def _make(self, recipe: _Recipe) -> tuple[Sample, tuple[tuple[Any, str], ...]] | None:
        """The recipe's sample and signature. None if it does not fit what a model declares."""
        try:
            named, signature = self._generate(recipe)
            sample = self._pairing.sample_from(named)
        except OpscopeError:
            return None
        untied = _untied_symbols(sample.candidate) - _untied_symbols(sample.reference)
        return None if untied - _untied_symbols(self._samples[0].candidate) else (sample, signature)

    def _generate(self, recipe: _Recipe) -> tuple[dict[str, Data], tuple[tuple[Any, str], ...]]:
        """The recipe's data by name, and a signature: each input's type, and how its values were chosen."""
        inputs = self._reference.graph.inputs
        options = replace(self._options, ranges=dict([*self._pinned.items(), *recipe.ranges.items()]))
        generated = generate_inputs(self._reference.side.model, inputs, options, recipe.guess)
        signature = []
        for value, data in generated.values.items():
            is_free = (
                value.name not in options.ranges and not is_mask(value) and getattr(data, "ndim", 0) == 2
            )
            if recipe.guess.padded and is_free and (token := padding_token(value)) is not None:
                generated.values[value] = np.where(padded_mask(data.shape), data, token).astype(data.dtype)
                generated.generated_as[value] = PADDED
            is_flag = _is_single(data) and data.dtype == bool
            signature.append(
                (type_of(data), _single_text(data) if is_flag else generated.generated_as[value])
            )
        return {value.name: data for value, data in generated.values.items()}, tuple(signature)


def _with_candidates_sizes(pairing: Pairing, options: GenerationOptions) -> GenerationOptions:
    """Where the user gave no shape, let the sizes that the candidate has fixed hold for both models."""
    names = [value.name for value in pairing.reference.graph.inputs]
    shapes: dict[str, Sequence[Dim]] = {}
    for value, original in pairing.input_pairs.items():
        shape, declared = value.type.shape, original.type.shape
        if shape is None or not original.type.is_tensor or shape == declared:
            continue
        if declared is None:
            shapes[original.name] = shape
        elif len(shape) == len(declared):
            fixed = [
                size if isinstance(size, int) and not isinstance(dim, int) else None
                for size, dim in zip(shape, declared)
            ]
            if any(size is not None for size in fixed):
                shapes[original.name] = fixed
    given = resolve_input_patterns(options.shapes, names)
    return replace(
        options, shapes={**given, **{name: shape for name, shape in shapes.items() if name not in given}}
    )


def _has_nan(data: Data) -> bool:
    return has_no_numbers(data) or (is_float_array(data) and bool(np.isnan(data).any()))


def _guesses_around(guess: Guess, constants: Sequence[float]) -> Iterator[Guess]:
    """Guesses with a length, a batch or a cache on the other side of what a size may be compared with."""
    yield replace(guess, length=1)
    yield replace(guess, past=0)
    for size in (int(constant) + step for constant in constants for step in (1, 0)):
        if 0 < size <= _MAX_LENGTH:
            yield replace(guess, length=size)
        if 0 < size <= _MAX_BATCH:
            yield replace(guess, batch=size)


def _ranges_around(value: Value, data: Data, constants: Sequence[float]) -> Iterator[Range]:
    numbers = [number for constant in (*constants, 0) for number in values_around(constant, value)]
    if data.size > 1 and is_float(value.type.dtype):
        yield from ((-1, 0), (0, 0.01))
        yield from ((number, number + 1) for number in numbers)
    else:
        yield from ((number, number) for number in numbers)


def _untied_symbols(inputs: KnownValues) -> set[str]:
    """The symbols that a model's inputs share, and that have different sizes in these."""
    sizes: dict[str, set[int]] = {}
    for value, data in inputs.items():
        for dim, size in zip(value.type.shape or (), getattr(data, "shape", ())):
            if isinstance(dim, str):
                sizes.setdefault(dim, set()).add(size)
    return {symbol for symbol, found in sizes.items() if len(found) > 1}


def _with_range(recipe: _Recipe, value: Value, low: float, high: float) -> _Recipe:
    return recipe._replace(ranges={**recipe.ranges, value.name: (low, high)})


def _is_single(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.size == 1 and data.dtype.kind not in "OSUc"


def _single_text(data: Data) -> str:
    if data.dtype == bool:
        return str(data.item()).lower()
    return f"{float(data.item()):g}"
