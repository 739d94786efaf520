"""Reading inputs from JSON: plain lists, objects with a shape and a dtype, and what Polygraphy saves."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS
from opscope.graph.types import UNKNOWN, ValueType
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.npz import Sample, read_array

_OLD_POLYGRAPHY_PREFIX = "__polygraphy_encoded_"


def parse_samples(content: str, types: Mapping[str, ValueType], default_input: str | None) -> list[Sample]:
    """Parse JSON text into samples for a model whose inputs have these types.

    An object is one sample, and a list of objects is several. Anything else is the value of `default_input`.
    """
    try:
        parsed = json.loads(content, object_pairs_hook=_decode_object)
    except json.JSONDecodeError as error:
        raise OpscopeError(
            f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    if isinstance(parsed, dict):
        return [_decode_sample(parsed, types)]
    if isinstance(parsed, list) and parsed and all(isinstance(item, dict) for item in parsed):
        return [_decode_sample(item, types) for item in parsed]
    if default_input is None:
        raise OpscopeError('it must be an object of inputs by name, as in {"x": [[1, 2]]}, or a list of such')
    return [{default_input: parsed}]


def _decode_sample(members: dict[str, Any], types: Mapping[str, ValueType]) -> Sample:
    sample = {}
    for name, data in members.items():
        # For an input that is a map, an object is the map itself.
        if isinstance(data, dict) and types.get(name, UNKNOWN).is_tensor:
            data = _decode_tensor(data, name)
        sample[name] = data
    return sample


def _decode_tensor(members: dict[str, Any], name: str) -> Any:
    """Decode `{"shape": [2, 3], "dtype": "int64", "values": [...]}`. Any other object is returned as it is.

    `data` may stand for `values`, and the shape and the dtype are optional.
    """
    if "values" in members:
        elements = members["values"]
    elif "data" in members:
        elements = members["data"]
    else:
        return members
    dtype = members.get("dtype")
    if not isinstance(dtype, str) or dtype not in BITS:
        dtype = None
    array = conform(elements, ValueType(dtype), name, warn=lambda _: None)
    try:
        array = array.reshape(members.get("shape", array.shape))
    except (TypeError, ValueError):
        raise OpscopeError(
            f"the {array.size} values of '{name}' do not fill the shape {members['shape']}"
        ) from None
    if dtype or not array.size:  # as a list, an empty array would lose its shape
        return array
    return array.tolist()  # which has no dtype, so it is cast to the input's without a warning


def _decode_object(pairs: list[tuple[str, Any]]) -> Any:
    """Make a dict of a JSON object, or unwrap the data if it is one of Polygraphy's."""
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        repeated = next(name for name in names if names.count(name) > 1)
        raise OpscopeError(f"it names '{repeated}' twice")
    match _polygraphy_class(members):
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


def _polygraphy_class(members: dict[str, Any]) -> object:
    """The name of the class that Polygraphy encoded as this object, or None if it is an ordinary one."""
    if class_name := members.get("polygraphy_class"):
        return class_name
    # Older versions put the name into a member's value, after a prefix.
    for member in members.values():
        if isinstance(member, str) and member.startswith(_OLD_POLYGRAPHY_PREFIX):
            return member.removeprefix(_OLD_POLYGRAPHY_PREFIX)
    return None
