"""The arguments of one call of a module, in the forms in which people have them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opscope.runtime.torch import bridge
from opscope.runtime.torch.structures import Path, is_array, leaves, with_leaves

_CACHE = "past_key_values"


class Call:
    """Positional and keyword arguments. Each is known by its parameter's name, where it has one."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = parameter_names(function)
        self._positional = [names[at] if at < len(names) else f"args.{at}" for at in range(len(args))]
        # In the order of the signature, which is that of an export's inputs.
        keywords = sorted(kwargs, key=lambda name: names.index(name) if name in names else len(names))
        self._arguments = dict(zip(self._positional, args)) | {name: kwargs[name] for name in keywords}
        self.leaves: dict[Path, Any] = dict(leaves(self._arguments))

    @property
    def arrays(self) -> dict[Path, Any]:
        """The leaves that are tensors or arrays."""
        return {path: leaf for path, leaf in self.leaves.items() if is_array(leaf)}

    def with_default_numbers(self, function: Callable[..., Any]) -> Call:
        """The same call, with the defaults that are numbers spelt out."""
        defaults = {parameter.name: parameter.default for parameter in _parameters(function)}
        numbers = {name: default for name, default in defaults.items() if isinstance(default, int | float)}
        args, kwargs = self.with_arguments({})
        return Call(
            function, args, {name: numbers[name] for name in numbers if name not in self._positional} | kwargs
        )

    def with_arguments(self, replacements: Mapping[Path, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments, with other leaves."""
        arguments = with_leaves(self._arguments, replacements)
        return [arguments.pop(name) for name in self._positional], arguments


def parameter_names(function: Callable[..., Any]) -> list[str]:
    """The names of a module's or function's parameters, without `*args` and `**kwargs`."""
    return [
        parameter.name
        for parameter in _parameters(function)
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def takes_keywords(function: Callable[..., Any], names: Iterable[object]) -> bool:
    """Whether a function can be called with just these keywords."""
    given = list(names)
    if not given or not all(isinstance(name, str) and name.isidentifier() for name in given):
        return False
    try:
        inspect.Signature(_parameters(function)).bind(**dict.fromkeys(map(str, given)))
    except TypeError:
        return False
    return True


def as_calls(function: Callable[..., Any], inputs: Any, input_names: Sequence[str]) -> Iterator[Call]:
    """The calls that `inputs` stands for. `input_names` are those of the model that it is compared with.

    One call is a tensor, a tuple of positional arguments, or a mapping. Any other iterable holds several.
    """
    if isinstance(inputs, tuple) and len(inputs) > 1 and all(isinstance(item, Mapping) for item in inputs):
        is_several = all(takes_keywords(function, item) or item.keys() <= set(input_names) for item in inputs)
    elif isinstance(inputs, list) and inputs and all(map(is_array, inputs)):
        required = [parameter for parameter in _parameters(function) if parameter.default is parameter.empty]
        is_several = len(inputs) == 1 or (len(required) <= 1 and len(inputs) != len(input_names))
        if not is_several:
            inputs = (inputs,) if len(parameter_names(function)) == 1 else tuple(inputs)
    else:
        is_several = (
            isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | tuple) and not is_array(inputs)
        )
    for sample in inputs if is_several else [inputs]:
        yield as_call(function, sample, input_names)


def as_call(function: Callable[..., Any], sample: Any, input_names: Sequence[str]) -> Call:
    """The call that one sample stands for."""
    if isinstance(sample, Mapping):
        sample = _with_cache_gathered(function, sample)
        if takes_keywords(function, sample):
            return Call(function, (), sample)
        if len(parameter_names(function)) == 1 and len(sample) > 1:  # the module takes a dict
            return Call(function, [dict(sample)], {})
        if sample.keys() <= set(input_names):  # the export's names, which are in the order of the arguments
            return _call_in_order(function, [sample[name] for name in input_names if name in sample])
        if len(parameter_names(function)) == 1:
            return Call(function, [sample], {})
        return Call(function, (), sample)
    if not isinstance(sample, tuple | list) or hasattr(sample, "_fields"):
        return Call(function, [sample], {})
    if len(sample) == 2 and isinstance(sample[0], tuple) and isinstance(sample[1], Mapping):
        return Call(function, *sample)
    # As in torch.onnx.export, a dict at the end holds the keyword arguments.
    if sample and isinstance(sample[-1], Mapping):
        later_names = parameter_names(function)[len(sample) - 1 :]
        if sample[-1].keys() <= set(later_names):
            return Call(function, sample[:-1], sample[-1])
    return Call(function, sample, {})


def _call_in_order(function: Callable[..., Any], inputs: Sequence[Any]) -> Call:
    """A call with an export's inputs. Single numbers at their end go to parameters with such defaults."""
    numbers = [
        parameter.name for parameter in _parameters(function) if isinstance(parameter.default, int | float)
    ]
    count = len(inputs) - len(numbers)
    if numbers and count > 0 and all(np.ndim(data) == 0 for data in inputs[count:]):
        return Call(
            function, inputs[:count], {name: data.item() for name, data in zip(numbers, inputs[count:])}
        )
    return Call(function, inputs, {})


def _with_cache_gathered(function: Callable[..., Any], sample: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn an export's `past_key_values.0.key` and so on into the cache that a Hugging Face model takes."""
    layers: list[list[str]] = []
    while all(f"{_CACHE}.{len(layers)}.{part}" in sample for part in ("key", "value")):
        layers.append([f"{_CACHE}.{len(layers)}.{part}" for part in ("key", "value")])
    parameter = next((name for name in (_CACHE, "cache") if name in parameter_names(function)), None)
    if not layers or parameter is None:
        return sample
    cache: Any = [tuple(bridge.from_numpy(sample[name], "cpu") for name in layer) for layer in layers]
    if hasattr(function, "config") and "transformers" in sys.modules:
        pairs, cache = cache, sys.modules["transformers"].DynamicCache()
        for number, pair in enumerate(pairs):
            cache.update(*pair, number)
    return {name: data for name, data in sample.items() if not any(name in layer for layer in layers)} | {
        parameter: cache
    }


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        target = function.forward if isinstance(function, torch.nn.Module) else function
        return list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):  # such as a built-in function
        return []
