"""The changes that Polygraphy's flags make to a network before it is shown."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.scripts import as_script, function_in, split_script
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings

_TYPE_ALIASES = {"float": "float32", "half": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def edit_network(network: Any, options: ReadOptions) -> None:
    """Apply those of `NETWORK_EDITS` that are given."""
    trt = bindings.module_of(network)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    ends = [
        *map(network.get_input, range(network.num_inputs)),
        *map(network.get_output, range(network.num_outputs)),
    ]
    ends_by_name = {tensor.name: tensor for tensor in ends}

    for layer, word in _assignments(options, "layer_precisions", {layer.name: layer for layer in layers}):
        layer.precision = _data_type(trt, word)
    for tensor, word in _assignments(options, "tensor_dtypes", ends_by_name):
        tensor.dtype = _data_type(trt, word)
    for tensor, words in _assignments(options, "tensor_formats", ends_by_name):
        tensor.allowed_formats = _format_mask(trt, words)
    if "mark_debug" in options:
        results = [layer.get_output(index) for layer in layers for index in range(layer.num_outputs)]
        tensors = {tensor.name: tensor for tensor in filter(None, (*results, *ends))}
        for pattern in options["mark_debug"]:
            for tensor in _named(pattern, tensors, "mark_debug"):
                _method(network, "mark_debug")(tensor)
    if "mark_unfused_tensors_as_debug_tensors" in options:
        _method(network, "mark_unfused_tensors_as_debug_tensors")()
    if "decomposable_attentions" in options:
        for layer in layers:
            if trt.ILayer.type.fget(layer).name == "ATTENTION_INPUT":
                layer.__class__ = trt.IAttentionInputLayer
                layer.attention.decomposable = True
    for argument in options.get("trt_network_postprocess_script", ()):
        path, name = split_script(argument)
        function = function_in(path, name or "postprocess")
        with as_script(path):
            function(network=network)


def _assignments(options: ReadOptions, option: str, by_name: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """Each object that an option's `NAME:VALUE`s name, with its value. Its `all_` form comes first."""
    for_all = options.get(f"all_{option}")
    if for_all is not None:
        yield from (
            (item, for_all if isinstance(for_all, str) else ",".join(for_all)) for item in by_name.values()
        )
    for text in options.get(option, ()):
        pattern, colon, setting = text.rpartition(":")
        if not colon:
            raise OpscopeError(f"cannot read '{text}' of `{option}=`. Write NAME:VALUE")
        yield from ((item, setting) for item in _named(pattern, by_name, option))


def _named(pattern: str, by_name: Mapping[str, Any], option: str) -> Sequence[Any]:
    names = [pattern] if pattern in by_name else fnmatch.filter(by_name, pattern)
    if not names:
        raise OpscopeError(f"the network has nothing by the name '{pattern}' that `{option}=` applies to")
    return [by_name[name] for name in names]


def _data_type(trt: bindings.Trt, word: str) -> Any:
    bindings.require_choice_of_precision(trt)
    types = {bindings.dtype_name(member): member for member in trt.DataType.__members__.values()}
    name = _TYPE_ALIASES.get(word.lower(), word.lower())
    if name not in types:
        raise OpscopeError(f"unknown type '{word}'. {bindings.version_of(trt)} has: {', '.join(types)}")
    return types[name]


def _format_mask(trt: bindings.Trt, words: str) -> int:
    """The bits for a list of formats, such as `[linear,chw4]`."""
    formats, mask = trt.TensorFormat.__members__, 0
    for word in re.findall(r"\w+", words) or [words]:
        if word.upper() not in formats:
            raise OpscopeError(f"unknown format '{word}'. Choose from: {', '.join(formats).lower()}")
        mask |= 1 << int(formats[word.upper()])
    return mask


def _method(network: Any, name: str) -> Any:
    if not hasattr(network, name):
        raise OpscopeError(f"{bindings.version_of(bindings.module_of(network))} is too old for `{name}=`")
    return getattr(network, name)
