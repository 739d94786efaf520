"""A module's parameters, which TVM keeps apart from it: in a `.params` file, or as tensors in memory."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.lazy_weights import LazyWeight
from opscope.formats.tvm.arrays import read_params
from opscope.formats.tvm.expressions import Expression
from opscope.graph.weights import Weight


def find_params_file(source: Source) -> str | None:
    """The `.params` file beside a model, if any: `model.params` for `model.relay` or `model.graph.json`."""
    if not source.path:
        return None
    stem = source.name
    for _ in range(3):  # the whole name, and then without one and two extensions
        path = f"{stem}.params"
        if os.path.isfile(path):
            return path
        stem = os.path.splitext(stem)[0]
    return None


def load_parameters(params: Any) -> tuple[dict[str, Weight], list[str | None]]:
    """Load a path or a mapping of tensors. Returns the weights by name, and the files that were read.

    Relax's `detach_params` gives `{"main": [tensors]}`. Those are named by their positions: "0", "1".
    `export_tvm` gives a list of names and `Parameter`s, which may have no values yet.
    """
    if isinstance(params, str | os.PathLike):
        source = Source.of_file(os.fspath(params))
        weights = read_params(source)
        for weight in weights.values():
            weight.location = os.path.basename(source.name)
        return weights, [source.path]
    if isinstance(params, list) and all(_is_named_parameter(item) for item in params):
        params = {name: item.data for name, item in params if item.data is not None}
    if not isinstance(params, Mapping | None):
        raise OpscopeError(f"params must be a path or a mapping by name, not {type(params).__name__}")

    tensors = params or {}
    detached = tensors.get("main")
    if isinstance(detached, list | tuple):
        tensors = dict(enumerate(detached))
    return {str(name): _wrap_tensor(str(name), tensor) for name, tensor in tensors.items()}, []


def name_positional_parameters(parameters: dict[str, Weight], function: Expression) -> dict[str, Weight]:
    """If the parameters go by position, as Relax detaches them, key them by the function's last variables."""
    if set(parameters) != {str(position) for position in range(len(parameters))}:
        return parameters
    first = max(0, len(function.variables) - len(parameters))
    trailing = function.variables[first:]
    return {variable.name: parameters[str(position)] for position, variable in enumerate(trailing)}


def _is_named_parameter(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and type(item[1]).__name__ == "Parameter"


def _wrap_tensor(name: str, tensor: Any) -> Weight:
    """A weight for a tensor of TVM or an array of numpy."""
    if not hasattr(tensor, "shape") or not hasattr(tensor, "dtype"):
        raise OpscopeError(f"the parameter '{name}' is a {type(tensor).__name__}, not a tensor")
    to_numpy = getattr(tensor, "numpy", lambda: tensor)
    return LazyWeight(name, str(tensor.dtype), map(int, tensor.shape), lambda: [to_numpy().reshape(-1)])
