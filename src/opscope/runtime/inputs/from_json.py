"""Inputs in JSON: plain lists, typed objects, and what Polygraphy saves."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS
from opscope.graph.types import ValueType
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.npz import Sample, read_array


def parse_samples(content: str, types: Mapping[str, ValueType], only_input: str | None) -> list[Sample]:
    """An object is one sample, a list of objects several, and any other value is that of the only input."""
    try:
        parsed = json.loads(content, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise OpscopeError(
            f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    if isinstance(parsed, dict):
        return [_sample(parsed, types)]
    if isinstance(parsed, list) and parsed and all(isinstance(item, dict) for item in parsed):
        return [_sample(item, types) for item in parsed]
    if only_input is None:
        raise OpscopeError('it must be an object of inputs by name, as in {"x": [[1, 2]]}, or a list of such')
    return [{only_input: parsed}]


def _sample(members: dict[str, Any], types: Mapping[str, ValueType]) -> Sample:
    return {
        name: _typed(held, name) if types.get(name, ValueType()).is_tensor else held
        for name, held in members.items()
    }


def _typed(held: Any, name: str) -> Any:
    """`{"shape": [2, 3], "values": [...]}`, with `data` for `values` and an optional `dtype`."""
    key = next((key for key in ("values", "data") if key in held), None) if isinstance(held, dict) else None
    if key is None:
        return held
    dtype = held.get("dtype")
    stated = ValueType(dtype if isinstance(dtype, str) and dtype in BITS else None)
    array = conform(held[key], stated, name, lambda _: None)
    try:
        array = array.reshape(held.get("shape", array.shape))
    except (TypeError, ValueError):
        raise OpscopeError(
            f"the {array.size} values of '{name}' do not fill the shape {held['shape']}"
        ) from None
    return array if stated.dtype or not array.size else array.tolist()


def _object(pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        raise OpscopeError(f"it names '{next(name for name in names if names.count(name) > 1)}' twice")
    marker = "__polygraphy_encoded_"
    older = (
        held.removeprefix(marker)
        for held in members.values()
        if isinstance(held, str) and held.startswith(marker)
    )
    match members.get("polygraphy_class") or next(older, None):
        case None:
            return members
        case "ndarray":
            return read_array(io.BytesIO(base64.b64decode(members["array"], validate=True)))
        case "LazyArray" | "LazyNumpyArray":
            return members["values"]
        case "IterationResult":
            return members["outputs"]
        case "RunResults":  # one model's outputs as the next one's inputs: those of the first runner
            return members["lst"][0][1]
        case "Tensor":
            raise OpscopeError("it holds pickled torch tensors, which are never loaded. Save numpy arrays")
        case other:
            raise OpscopeError(f"it holds a Polygraphy {other}, not input values")
