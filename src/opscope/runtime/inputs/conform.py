"""Checking the user's values against a model's inputs, and casting them where nothing is lost."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.names import suggestion
from opscope.analysis.summary.statistics import plain_numbers
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_native, numpy_dtype
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType, format_shape
from opscope.runtime.data import Data

_MAX_LISTED_INPUTS = 4


def feedable_inputs(model: Model) -> dict[str, Value]:
    """All that a run may be given, by name: the inputs, then the weights that are also listed as inputs."""
    weights = model.dialect.overridable_weights(model.graph)
    aliases = {name: value for value in model.graph.inputs for name in model.dialect.other_names(value)}
    named = {value.name: value for value in (*model.graph.inputs, *weights)}
    return named | {name: value for name, value in aliases.items() if name not in named}


def match_names(model: Model, names: Collection[str], needed: Sequence[Value]) -> dict[str, Value]:
    """Find the model's input for each name.

    Raises:
        OpscopeError: A name is not an input's, or a `needed` input is missing and is not an optional.
    """
    inputs = feedable_inputs(model)
    for name in names:
        if name == "":
            raise OpscopeError("an input's name cannot be empty")
        if name not in inputs:
            hint = suggestion(str(name), [value.name for value in model.graph.inputs])
            raise OpscopeError(f"the model has no input '{name}'{hint}")
    given = {inputs[name].name for name in names}
    missing = [value for value in needed if value.name not in given and value.type.kind != "optional"]
    if missing:
        description = ", ".join(f"'{value.name}' {value.type}" for value in missing[:_MAX_LISTED_INPUTS])
        if len(missing) > _MAX_LISTED_INPUTS:
            description += f" and {len(missing) - _MAX_LISTED_INPUTS} more"
        raise OpscopeError(f"no value for input {description}. Given: {quote_names(names) or 'none'}")
    return {name: inputs[name] for name in names}


def conform_sample(
    model: Model, sample: Mapping[str, Data], needed: Sequence[Value], warn: Warn
) -> dict[Value, Data]:
    """Check and cast a sample for the model. A `needed` optional that the sample leaves out becomes None."""
    conformed: dict[Value, Data] = dict.fromkeys(needed)
    for name, value in match_names(model, sample, needed).items():
        conformed[value] = conform(sample[name], value.type, name, warn)
    return conformed


def conform(data: Data, expected: ValueType, name: str, warn: Warn) -> Data:
    """Convert the data for the input `name` to the expected type.

    Raises:
        OpscopeError: It is of another kind or shape, or the cast would do more than round it.
    """
    if expected.kind == "optional":
        if data is None:
            return None
        return conform(data, expected.parts[0], name, warn)
    if expected.kind == "sequence" and isinstance(data, list | tuple):
        return [conform(item, expected.parts[0], name, warn) for item in data]
    if expected.kind == "map" and isinstance(data, Mapping):
        return _conform_map(data, expected, name, warn)
    if not expected.is_tensor or data is None or isinstance(data, Mapping):
        raise OpscopeError(f"input '{name}' is a {expected}, but was given a {type(data).__name__}")
    return _conform_tensor(data, expected, name, warn)


def check_shape(shape: tuple[int, ...], wanted: ValueType, name: str) -> None:
    """Raise unless the shape has the rank and the fixed sizes of the input `name`."""
    if wanted.shape is None:
        return
    problem = f"input '{name}' must have the shape {format_shape(wanted.shape)}, not {format_shape(shape)}"
    if len(shape) != len(wanted.shape):
        message = f"{problem}: it has {len(wanted.shape)} dimensions"
        if len(shape) + 1 == len(wanted.shape):
            message += ". Is the batch axis missing?"
        raise OpscopeError(message)
    for axis, (size, dim) in enumerate(zip(shape, wanted.shape)):
        if isinstance(dim, int) and size != dim:
            raise OpscopeError(f"{problem}: axis {axis} is fixed at {dim}")


def _conform_map(data: Mapping[Any, Any], expected: ValueType, name: str, warn: Warn) -> dict[Any, Any]:
    key_type = str if expected.dtype == "string" else int  # JSON has only strings for keys
    try:
        keys = [key_type(key) for key in data]
    except ValueError:
        raise OpscopeError(f"input '{name}' is a {expected}, so its keys must be whole numbers") from None
    items = conform(list(data.values()), ValueType(expected.parts[0].dtype), name, warn)
    return dict(zip(keys, items.tolist()))


def _conform_tensor(data: Data, expected: ValueType, name: str, warn: Warn) -> NDArray[Any]:
    if isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
        array = _cast(array, expected.dtype or dtype_of(array), name, warn)
    else:
        array = _array_from_lists(data, expected.dtype, name)
        # Numbers written as text have no type, so rounding them loses nothing that was meant.
        array = _cast(array, expected.dtype or dtype_of(array), name, warn=lambda _: None)
    # A scalar and a vector of one element may stand for each other.
    if array.size == 1 and array.ndim <= 1 and expected.shape in ((), (1,)):
        array = array.reshape((1,) * len(expected.shape))
    check_shape(array.shape, expected, name)
    return np.asarray(array, order="C")


def _array_from_lists(data: Data, dtype: str | None, name: str) -> NDArray[Any]:
    """Make an array of nested lists or a Python scalar, so that it can be cast to `dtype`."""
    try:
        array = np.asarray(data)
        if is_float(dtype) and array.dtype.kind == "U":  # "nan" and "inf"
            return np.asarray(data, np.float64)
        if dtype in ("int64", "uint64") and array.dtype.kind == "f" and (array == np.round(array)).all():
            # One 1.0 in the list makes the array float64, which would round large integers.
            return np.asarray(data, object).astype(dtype)
    except OverflowError:
        return array  # the cast will name the number that does not fit
    except (TypeError, ValueError):
        raise OpscopeError(f"input '{name}' is not a rectangular array of {dtype or 'numbers'}") from None
    if array.dtype.kind == "O":
        raise OpscopeError(f"input '{name}' holds a null, or something else that is not a number")
    return array


def _cast(array: NDArray[Any], dtype: str, name: str, warn: Warn) -> NDArray[Any]:
    """Cast an array. Warn if that rounds any element, and raise if it changes one by more."""
    source_dtype = dtype_of(array)
    target = numpy_dtype(dtype)
    if not array.size:
        return np.empty(array.shape, target)
    if source_dtype == dtype == "string":
        return np.array([_to_str(item) for item in array.flat], object).reshape(array.shape)
    if source_dtype == dtype:
        return array.astype(target, copy=False)  # at most a change of byte order
    if source_dtype.startswith("void") and not is_native(dtype) and array.itemsize == target.itemsize:
        return array.view(target)  # numpy saves ml_dtypes' types as plain bytes

    problem = f"input '{name}' must be {dtype}, but was given {source_dtype}"
    drops_imaginary_part = array.dtype.kind == "c" and target.kind != "c"
    if source_dtype not in BITS or dtype == "string" or drops_imaginary_part:
        raise OpscopeError(problem)
    before = plain_numbers(array, source_dtype)
    with np.errstate(all="ignore"):
        cast = before.astype(target)
        after = plain_numbers(cast, dtype)
        changed = (after != before) & ~(np.isnan(after) & np.isnan(before))
        lost = changed
        if is_float(dtype):
            # Looking for infinities would not do: some small float types have none, and saturate.
            lost = changed & ~np.isclose(after, before, rtol=0.5, atol=1)
    if lost.any():
        raise OpscopeError(f"{problem}, and the value {before[lost].flat[0]} would not survive the cast")
    if changed.any():
        warn(f"input '{name}' was rounded from {source_dtype} to {dtype}")
    return cast


def _to_str(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return str(item)
