"""Making a side of saved tensors: finding their inputs, and which of them are a model's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import no_progress
from opscope.graph.dtypes import dtype_of, is_float
from opscope.graph.model import Value
from opscope.graph.types import UNKNOWN
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.dumps.side import DumpSide, SavedOutput, SavedSample
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.metrics import Array
from opscope.runtime.opaque import opaque_model
from opscope.runtime.recording import Recording
from opscope.runtime.side import OpaqueSide, Side
from opscope.tools.blame.comparison import ComparedGraph
from opscope.tools.blame.follow.follower import Follower
from opscope.tools.blame.follow.index import (
    CHANNELS_FIRST,
    Option,
    RecordingIndex,
    error_between,
    layouts,
    transposed,
)
from opscope.tools.blame.result import Paired
from opscope.tools.blame.subjects.names import Found, pair_by_name

_SAME = 0.005
"""Saved inputs may have been rounded to 16 bits."""
_AGREEING = 0.05


class DumpSubject:
    """Saved tensors with the model that they are compared with. Making it runs that model once."""

    def __init__(
        self,
        saved: Sequence[Mapping[str, Data]],
        name: str,
        partner: Side,
        source: InputSource,
        files: Sequence[str],
        memory_bytes: int,
    ) -> None:
        self._partner = partner
        self._memory_bytes = memory_bytes
        self._is_channels_last = False
        self._followed: dict[Value, Option] | None = None
        self.warnings: list[str] = []
        graph = partner.model.graph
        spellings = {key: [key] for key in saved[0]}
        self._saved_inputs = pair_by_name([value.name for value in graph.inputs], spellings)
        samples = self._find_inputs(saved, source, name)
        self.samples = [{value.name: data for value, data in sample.items()} for sample in samples]
        for number, (sample, tensors) in enumerate(zip(self.samples, saved)):
            self._check_inputs(sample, tensors, f"{name}, sample {number}," if len(saved) > 1 else name)

        results = dict(zip(graph.outputs, partner.run(graph.outputs, samples[0])))
        found = self._find_outputs(results, saved[0], samples[0])
        if not found:
            names = quote_names([value.name for value in graph.outputs], 3)
            raise OpscopeError(
                f"{name} holds nothing with the name or the shape of the output {names}. "
                "The verdict needs it. Or was it made from other inputs, or by another model?"
            )
        if absent := [
            entry.item for entry in found.values() if not all(entry.item in tensors for tensors in saved)
        ]:
            raise OpscopeError(f"not every sample in {name} has '{absent[0]}'")
        outputs, self.pairs = {}, []
        for value in graph.outputs:
            if value.name in found:
                key, by = found[value.name]
                if _sort_of(saved[0][key]) != _sort_of(np.asarray(results[value])):
                    raise OpscopeError(f"'{key}' in {name} is of another type than the output '{value.name}'")
                is_channels_last = self._is_channels_last or self._is_flat_and_channels_last(
                    saved[0], key, results[value], samples[0]
                )
                axes = _best_layout(saved[0][key], results[value], is_channels_last)
                form = partial(_to_models_form, axes=axes, first=saved[0][key], like=results[value])
                outputs[value.name] = SavedOutput(key, form)
                self.pairs.append(Paired("output", key, value.name, by + ", transposed" * (axes is not None)))
        types = {value.name: value.type for value in graph.outputs if value.name in found}
        model = opaque_model(
            name, {value.name: value.type for value in graph.inputs}, types, partner.model, files
        )
        self.side = DumpSide(model, [SavedSample(*both) for both in zip(self.samples, saved)], outputs)

    def _find_inputs(
        self, saved: Sequence[Mapping[str, Data]], source: InputSource, name: str
    ) -> list[KnownValues]:
        """The user's samples, or else those among the saved tensors, or else the one that `run` generates."""
        model = self._partner.model
        inputs = model.graph.inputs
        if source.is_generated and len(self._saved_inputs) == len(inputs):
            source = InputSource([self._inputs_in(tensors) for tensors in saved])
        if source.is_generated:
            self.warnings.append(
                f"{name} does not hold its inputs, so they are generated. "
                "Give the real ones with `load_inputs=`"
            )
            guess = self._partner.find_guess(model.graph.outputs, source.generation)
            samples: list[KnownValues] = [generate_inputs(model, inputs, source.generation, guess).values]
        else:
            samples = load_user_samples(model, source, inputs, self.warnings.append)
        if len(samples) != len(saved):
            raise OpscopeError(
                f"{name} holds {len(saved):,} of the model's runs, and there are inputs for {len(samples):,}"
            )
        return samples

    def _inputs_in(self, tensors: Mapping[str, Data]) -> dict[str, Data]:
        """The saved inputs, with their channels moved to where the model declares them."""
        inputs = {}
        for value in self._partner.model.graph.inputs:
            data, declared = tensors.get(self._saved_inputs[value.name].item), value.type.shape or ()
            if data is None:
                continue
            if data.ndim == len(declared) > 2 and data.shape[1] != declared[1] == data.shape[-1]:
                data = np.moveaxis(data, -1, 1)
                self._is_channels_last = True
            inputs[value.name] = data
        return inputs

    def _check_inputs(self, sample: Mapping[str, Data], tensors: Mapping[str, Data], name: str) -> None:
        for input_name, found in self._saved_inputs.items():
            given, saved = sample.get(input_name), tensors.get(found.item)
            if not isinstance(given, np.ndarray) or saved is None:
                continue
            if _sort_of(saved) != _sort_of(given):
                raise OpscopeError(
                    f"'{found.item}' in {name} is of another type than the input '{input_name}'"
                )
            if _error_of(saved, given) > (_SAME if is_float(dtype_of(given)) else 0):
                raise OpscopeError(
                    f"{name} was made from other inputs: its '{found.item}' is not the one given"
                )

    def _find_outputs(
        self, results: Mapping[Value, Data], tensors: Mapping[str, Data], inputs: KnownValues
    ) -> dict[str, Found[str]]:
        found = pair_by_name([value.name for value in results], {key: [key] for key in tensors})
        # A tensor that has the name of another of the model's is that one.
        spoken_for = {entry.item for entry in (*found.values(), *self._saved_inputs.values())}
        spoken_for |= {value.name for value in self._partner.model.graph.values()}
        followed: dict[Value, str] | None = None
        for value, data in results.items():
            if value.name in found or not isinstance(data, np.ndarray):
                continue
            keys = [
                key for key, saved in tensors.items() if key not in spoken_for and _may_stand_for(saved, data)
            ]
            if len(tensors) == len(results) == 1:
                keys = list(tensors)
            if not keys:
                continue
            found[value.name] = Found(keys[0], "shape")
            if len(keys) > 1 and len(tensors) > len(results) and not isinstance(self._partner, OpaqueSide):
                followed = {own: option.value.name for own, option in self._follow(tensors, inputs).items()}
            if followed is not None and len(keys) > 1:
                if followed.get(value) in keys:
                    found[value.name] = Found(followed[value], "values")
                else:
                    unexplained = [key for key in keys if key not in followed.values()]
                    found[value.name] = Found(_nearest(unexplained or keys, tensors, data), "values")
                    if not unexplained:  # all are inner tensors
                        del found[value.name]
                        continue
            elif len(keys) > 1:
                found[value.name] = Found(_nearest(keys, tensors, data), "values")
            spoken_for.add(found[value.name].item)
        if followed is not None:
            spoken_for.update(followed.values())
            unexplained = [key for key in tensors if key not in spoken_for]
            for value, data in results.items():
                if value.name in found and found[value.name].by == "values":
                    self._check_for_rival(value, data, found[value.name].item, tensors, unexplained)
        return found

    def _check_for_rival(
        self, output: Value, data: Array, chosen: str, tensors: Mapping[str, Data], unexplained: Sequence[str]
    ) -> None:
        """A tensor that agrees with an output may be an inner one, if the runtime went on to spoil it."""
        if _error_of(tensors[chosen], data) > _AGREEING:
            return
        rivals = [key for key in unexplained if _may_stand_for(tensors[key], data)]
        rivals = [key for key in rivals if _error_of(tensors[key], data) > _AGREEING]
        if not rivals:
            return
        message = (
            f"'{chosen}' agrees with the output '{output.name}', but '{rivals[-1]}' has that shape too, "
            "and agrees with nothing. Save the output under its own name"
        )
        if rivals[-1] == list(tensors)[-1]:
            raise OpscopeError(f"cannot tell which saved tensor is the output: {message}")
        self.warnings.append(message)

    def _is_flat_and_channels_last(
        self, tensors: Mapping[str, Data], key: str, data: Data, inputs: KnownValues
    ) -> bool:
        """Of a flat image that is wrong in either layout, only the inner tensors can tell that."""
        is_flat_image = tensors[key].ndim == 1 and getattr(data, "ndim", 0) == 4
        if (
            not is_flat_image
            or isinstance(self._partner, OpaqueSide)
            or _error_of(tensors[key], data) < _AGREEING
        ):
            return False
        return any(option.axes == CHANNELS_FIRST for option in self._follow(tensors, inputs).values())

    def _follow(self, tensors: Mapping[str, Data], inputs: KnownValues) -> dict[Value, Option]:
        """The saved tensor for each of the model's. After a fault, only this tells which is an output."""
        if self._followed is not None:
            return self._followed
        side = self._partner
        graph = side.model.graph
        recording = Recording(
            {Value(key, graph, type=UNKNOWN): data for key, data in tensors.items()}, [], any_layout=True
        )
        with closing(MemoryBudget(self._memory_bytes)) as budget:
            follower = Follower(
                ComparedGraph(side, graph, [dict(inputs)], list(graph.outputs)),
                RecordingIndex(recording),
                {},
                budget,
                no_progress,
            )
            follower.follow()
        self._followed = {value: pair.option for value, pair in follower.pairs.items()}
        return self._followed


def _sort_of(array: Array) -> str:
    """What the elements are, as far as that decides whether two arrays can be compared."""
    if array.dtype.kind in "OSU":
        return "text"
    return "complex" if array.dtype.kind == "c" else "real"


def _may_stand_for(saved: Array, data: Array) -> bool:
    if _sort_of(saved) != _sort_of(data):
        return False
    sizes = [sorted(size for size in array.shape if size != 1) for array in (saved, data)]
    return sizes[0] == sizes[1] or (saved.ndim == 1 and saved.size == data.size)


def _nearest(keys: Sequence[str], tensors: Mapping[str, Data], data: Array) -> str:
    """The most similar tensor or, if none is similar, the last."""
    errors = {key: _error_of(tensors[key], data) for key in keys}
    nearest = min(keys, key=errors.__getitem__)
    return nearest if errors[nearest] < 0.5 else keys[-1]


def _error_of(saved: Array, data: Array) -> float:
    """The error of a saved tensor in its best layout."""
    return error_between(data, _to_models_form(saved, _best_layout(saved, data), saved, data))


def _best_layout(saved: Array, like: Data, is_channels_last: bool = False) -> tuple[int, ...] | None:
    """How a saved tensor is to be transposed. `is_channels_last` says that other saved tensors are."""
    if not isinstance(like, np.ndarray) or saved.size != like.size or _sort_of(saved) != "real":
        return None

    def error(axes: tuple[int, ...] | None) -> float:
        return error_between(like, transposed(saved, axes, like.shape).reshape(like.shape))

    if saved.ndim == 1:
        is_moved = like.ndim == 4 and (is_channels_last or 10 * error(CHANNELS_FIRST) < error(None))
        return CHANNELS_FIRST if is_moved else None
    if [size for size in saved.shape if size != 1] != [size for size in like.shape if size != 1]:
        options = list(layouts(saved.shape, like.shape))
        return min(options[1:] or options, key=error)
    # The sizes do not tell. A transposed output may be the very fault, so only an image's channels may move.
    moved = (0, saved.ndim - 1, *range(1, saved.ndim - 1))
    if saved.ndim < 4 or saved.transpose(moved).shape != like.shape or like.shape[1] == 1:
        return None
    return moved if is_channels_last or 10 * error(moved) < error(None) else None


def _to_models_form(data: Array, axes: tuple[int, ...] | None, first: Array, like: Data) -> Array:
    """A saved tensor in the layout of the model's. `first` and `like` are the two in the first sample."""
    data = transposed(data, axes, getattr(like, "shape", ()))
    if not isinstance(like, np.ndarray) or first.size != like.size or not _may_stand_for(first, like):
        return data
    if data.size == like.size and (data.ndim != like.ndim or axes is not None):
        return np.ascontiguousarray(data).reshape(like.shape)
    return np.ascontiguousarray(data).reshape(data.shape)
