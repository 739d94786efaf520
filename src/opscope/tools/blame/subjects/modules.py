"""Making a side of a PyTorch module, with its arguments and results paired with another model's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.dtypes import is_float
from opscope.graph.model import Value
from opscope.graph.types import ValueType
from opscope.runtime.data import Data, type_of
from opscope.runtime.errors import NodeError
from opscope.runtime.opaque import opaque_model
from opscope.runtime.side import Side
from opscope.runtime.torch import bridge
from opscope.runtime.torch.calls import Call
from opscope.runtime.torch.side import Binding, Eager, ModuleSide
from opscope.runtime.torch.structures import Path, is_array
from opscope.tools.blame.result import Paired
from opscope.tools.blame.subjects.names import Found, pair_by_name

_CACHE_WORDS = {
    "keys": "key",
    "values": "value",
    "self_attention_cache": "decoder",
    "cross_attention_cache": "encoder",
}


class ModuleSubject:
    """A module with the calls that it is to get. Making it runs the module once, to see what it returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        calls: Iterator[Call],
        partner: Side | None,
        files: Sequence[str],
        is_second: bool,
    ) -> None:
        """`partner` is an ONNX side, whose names the module's inputs and outputs then take.

        `is_second` says that the calls were made for another module.
        """
        self._calls = calls
        self._first = next(calls)
        graph = partner.model.graph if partner else None
        inputs = _pair_inputs(self._first, graph.inputs) if graph else {}
        if graph and len(inputs) < len(graph.inputs):  # the TorchScript exporter makes inputs of defaults
            self._calls = (call.with_default_numbers(function) for call in calls)
            self._first = self._first.with_default_numbers(function)
            inputs = _pair_inputs(self._first, graph.inputs)
        eager = Eager(function, casts_all=is_second)
        arguments = {
            path: eager.to_tensor(bridge.to_numpy(leaf)) for path, leaf in self._first.arrays.items()
        }
        try:
            results = eager.run(self._first, arguments)
        except NodeError as error:
            raise OpscopeError(f"on its first inputs, {error}") from error.__cause__
        if not results:
            raise OpscopeError("the module returns no tensor")
        outputs = _pair_outputs(results, graph.outputs) if graph else {}
        self.pairs = [
            *(Paired("input", _input_label(found.item), name, found.by) for name, found in inputs.items()),
            *(Paired("output", _output_label(found.item), name, found.by) for name, found in outputs.items()),
        ]
        declared = {value.name: value.type for value in (*graph.inputs, *graph.outputs)} if graph else {}
        self._inputs = _with_own_names(inputs, list(self._first.arrays), _input_label)
        output_paths = _with_own_names(outputs, list(results), _output_label)
        input_types = {
            name: _type_for(self._first.leaves[path], declared.get(name))
            for name, path in self._inputs.items()
        }
        output_types = {
            name: _type_for(results[path], declared.get(name)) for name, path in output_paths.items()
        }
        model = opaque_model(name, input_types, output_types, partner.model if partner else None, files)
        self.side = ModuleSide(model, eager, Binding(self._first, self._inputs, output_paths), partner)

    def samples(self) -> Iterator[dict[str, Data]]:
        """Yield each call's data by the names of the side's inputs."""
        first, varying = self._first.leaves, set(self._inputs.values())
        for number, call in enumerate(chain([self._first], self._calls)):
            for path in {**first, **call.leaves}:
                is_missing = path not in first or path not in call.leaves
                if is_missing or (
                    path not in varying and (is_array(call.leaves[path]) or call.leaves[path] != first[path])
                ):
                    raise OpscopeError(
                        f"sample {number} differs from the first in '{_input_label(path)}', "
                        "which is not a tensor in both. Compare such calls one at a time"
                    )
            yield {name: np.array(bridge.to_numpy(call.leaves[path])) for name, path in self._inputs.items()}


def _pair_inputs(call: Call, inputs: Sequence[Value]) -> dict[str, Found[Path]]:
    """The leaf for each of an export's inputs: by name, and the rest in order among those that fit."""
    numbers = {path: leaf for path, leaf in call.leaves.items() if isinstance(leaf, int | float)}
    pairs = pair_by_name(
        [value.name for value in inputs], {path: _spellings(path) for path in [*call.arrays, *numbers]}
    )
    taken = {found.item for found in pairs.values()}
    unpaired = [value for value in inputs if value.name not in pairs]
    paths = [path for path in call.arrays if path not in taken]
    if len(unpaired) > len(paths):  # the TorchScript exporter makes inputs of plain numbers too
        paths = [
            path for path in call.leaves if path not in taken and (path in call.arrays or path in numbers)
        ]
    is_one_to_one = len(paths) == len(unpaired)
    for value in unpaired:
        # An exporter drops the inputs that it does not use, so those that do not fit are passed over.
        fitting = [
            at for at, path in enumerate(paths) if is_one_to_one or _fits(call.leaves[path], value.type)
        ]
        if fitting:
            pairs[value.name] = Found(paths[fitting[0]], "position")
            paths = paths[fitting[0] + 1 :]
    return {value.name: pairs[value.name] for value in inputs if value.name in pairs}


def _pair_outputs(results: Mapping[Path, Data], outputs: Sequence[Value]) -> dict[str, Found[Path]]:
    """The result for each of an export's outputs: by name, and the rest in order among those that fit."""
    pairs = pair_by_name([value.name for value in outputs], {path: _spellings(path) for path in results})
    taken = {found.item for found in pairs.values()}
    unpaired = [value for value in outputs if value.name not in pairs]
    paths = [path for path in results if path not in taken]
    is_one_to_one = len(paths) == len(unpaired) or (
        len(outputs) == 1 and not any(_fits(results[path], outputs[0].type) for path in paths)
    )
    for value in unpaired:
        fitting = [at for at, path in enumerate(paths) if is_one_to_one or _fits(results[path], value.type)]
        if fitting:
            pairs[value.name] = Found(paths[fitting[0]], "position")
            paths = paths[fitting[0] + 1 :]
    if not pairs:
        names = quote_names([value.name for value in outputs], 3)
        raise OpscopeError(
            f"nothing that the module returns fits the outputs {names}: "
            f"it returns {quote_names(map(_output_label, results), 3)}"
        )
    return {value.name: pairs[value.name] for value in outputs if value.name in pairs}


def _spellings(path: Path) -> list[str]:
    """The names that exporters and their users give to a leaf, the most exact first."""
    words = [_CACHE_WORDS.get(word, word) for word in path if word != "layers"]
    if len(words) > 1 and words[-2].isdigit() and words[-1] in ("0", "1"):  # a cache as tuples
        words[-1] = ("key", "value")[int(words[-1])]
    if len(words) == 4 and words[1] in ("decoder", "encoder"):
        words[1:3] = words[2], words[1]
    cache = ".".join(words[1:]) if len(words) > 2 else ""
    return [
        ".".join(path),
        ".".join(words),
        path[-1] if path and not path[-1].isdigit() else "",
        cache and f"present.{cache}",
        cache and f"past_key_values.{cache}",
    ]


def _fits(leaf: Any, declared: ValueType) -> bool:
    actual = type_of(np.asarray(bridge.to_numpy(leaf)))
    if declared.dtype and is_float(declared.dtype) != is_float(actual.dtype):
        return False
    if declared.shape is None or actual.shape is None:
        return True
    return len(declared.shape) == len(actual.shape) and all(
        not isinstance(dim, int) or dim == size for dim, size in zip(declared.shape, actual.shape)
    )


def _with_own_names(
    pairs: Mapping[str, Found[Path]], paths: Sequence[Path], label: Callable[[Path], str]
) -> dict[str, Path]:
    """The paired leaves by the other model's names, and then the rest by their own."""
    named = {name: found.item for name, found in pairs.items()}
    for path in paths:
        if path not in named.values():
            named[f"{label(path)} (module)" if label(path) in named else label(path)] = path
    return named


def _type_for(leaf: Any, declared: ValueType | None) -> ValueType:
    """The leaf's element type, with the sizes that the export leaves open, or else with all open."""
    actual = type_of(np.asarray(bridge.to_numpy(leaf)))
    rank = len(actual.shape or ())
    if declared is None or declared.shape is None or len(declared.shape) != rank:
        return replace(actual, shape=(None,) * rank)
    return replace(
        actual,
        shape=tuple(
            dim if not isinstance(dim, int) or dim == size else None
            for dim, size in zip(declared.shape, actual.shape or ())
        ),
    )


def _input_label(path: Path) -> str:
    return ".".join(path)


def _output_label(path: Path) -> str:
    return ".".join(path if path and not path[0].isdigit() else ("output", *path))
