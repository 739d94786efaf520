"""Checking the user's values against a model's inputs, and casting where nothing is lost."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.names import suggestion
from opscope.analysis.summary.statistics import plain_numbers
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_native, numpy_dtype
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType, format_shape
from opscope.runtime.data import Data


def feedable(model: Model) -> dict[str, Value]:
    """The model's inputs, then the weights that it lists as inputs, which may be overridden."""
    weights = model.dialect.overridable_weights(model.graph)
    return {value.name: value for value in (*model.graph.inputs, *weights)}


def match_names(model: Model, names: Collection[str], needed: Sequence[Value]) -> dict[str, Value]:
    inputs = feedable(model)
    for name in names:
        if name == "":
            raise OpscopeError("an input's name cannot be empty")
        if name not in inputs:
            hint = suggestion(str(name), [value.name for value in model.graph.inputs])
            raise OpscopeError(f"the model has no input '{name}'{hint}")
    if missing := [value for value in needed if value.name not in names and value.type.kind != "optional"]:
        listed = ", ".join(f"'{value.name}' {value.type}" for value in missing[:4])
        more = f" and {len(missing) - 4} more" if len(missing) > 4 else ""
        raise OpscopeError(f"no value for input {listed}{more}. Given: {quoted(names) or 'none'}")
    return {name: inputs[name] for name in names}


def conform_sample(
    model: Model, sample: Mapping[str, Data], needed: Sequence[Value], warn: Warn
) -> dict[Value, Data]:
    matched = match_names(model, sample, needed)
    absent: dict[Value, Data] = dict.fromkeys(needed)
    return absent | {value: conform(sample[name], value.type, name, warn) for name, value in matched.items()}


def conform(held: Data, wanted: ValueType, name: str, warn: Warn) -> Data:
    if wanted.kind == "optional":
        return None if held is None else conform(held, wanted.parts[0], name, warn)
    if wanted.kind == "sequence" and isinstance(held, list | tuple):
        return [conform(item, wanted.parts[0], name, warn) for item in held]
    if wanted.kind == "map" and isinstance(held, Mapping):
        try:  # JSON has only strings for keys
            keys = [str(key) if wanted.dtype == "string" else int(key) for key in held]
        except ValueError:
            raise OpscopeError(f"input '{name}' is a {wanted}, so its keys must be whole numbers") from None
        items = conform(list(held.values()), ValueType(wanted.parts[0].dtype), name, warn)
        return dict(zip(keys, items.tolist()))
    if not wanted.is_tensor or held is None or isinstance(held, Mapping):
        raise OpscopeError(f"input '{name}' is a {wanted}, but was given a {type(held).__name__}")
    is_typed = isinstance(held, np.ndarray | np.generic)
    array = np.asarray(held) if is_typed else _from_lists(held, wanted.dtype, name)
    # Numbers written as text have no type, so rounding them loses nothing that was meant.
    array = _cast(array, wanted.dtype or dtype_of(array), name, warn if is_typed else lambda _: None)
    if array.size == 1 and wanted.shape in ((), (1,)) and array.ndim <= 1:
        array = array.reshape((1,) * len(wanted.shape))
    check_shape(array.shape, wanted, name)
    return np.asarray(array, order="C")


def check_shape(shape: tuple[int, ...], wanted: ValueType, name: str) -> None:
    if wanted.shape is None:
        return
    problem = f"input '{name}' must have the shape {format_shape(wanted.shape)}, not {format_shape(shape)}"
    if len(shape) != len(wanted.shape):
        hint = ". Is the batch axis missing?" if len(shape) + 1 == len(wanted.shape) else ""
        raise OpscopeError(f"{problem}: it has {len(wanted.shape)} dimensions{hint}")
    for axis, (size, fixed) in enumerate(zip(shape, wanted.shape)):
        if isinstance(fixed, int) and size != fixed:
            raise OpscopeError(f"{problem}: axis {axis} is fixed at {fixed}")


def _from_lists(held: Data, dtype: str | None, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(held)
        if is_float(dtype) and array.dtype.kind == "U":  # "nan" and "inf"
            return np.asarray(held, np.float64)
        if dtype in ("int64", "uint64") and array.dtype.kind == "f" and (array == np.round(array)).all():
            return np.asarray(held, object).astype(dtype)  # one 1.0 in the list must not round the large ones
    except OverflowError:
        return array
    except (TypeError, ValueError):
        raise OpscopeError(f"input '{name}' is not a rectangular array of {dtype or 'numbers'}") from None
    if array.dtype.kind == "O":
        raise OpscopeError(f"input '{name}' holds a null, or something else that is not a number")
    return array


def _cast(array: NDArray[Any], dtype: str, name: str, warn: Warn) -> NDArray[Any]:
    given = dtype_of(array)
    target = numpy_dtype(dtype)
    problem = f"input '{name}' must be {dtype}, but was given {given}"
    if not array.size:
        return np.empty(array.shape, target)
    if given == dtype == "string":
        return np.array(
            [
                item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
                for item in array.flat
            ],
            object,
        ).reshape(array.shape)
    if given == dtype:
        return array.astype(target, copy=False)  # at most a change of byte order
    if given.startswith("void") and not is_native(dtype) and array.itemsize == target.itemsize:
        return array.view(target)  # numpy saves ml_dtypes' types as plain bytes
    if given not in BITS or dtype == "string" or (array.dtype.kind == "c" and target.kind != "c"):
        raise OpscopeError(problem)
    source = plain_numbers(array, given)
    with np.errstate(all="ignore"):
        cast = source.astype(target)
        result = plain_numbers(cast, dtype)
        changed = (result != source) & ~(np.isnan(result) & np.isnan(source))
        # Some small float types have no infinity, and saturate.
        lost = changed & ~np.isclose(result, source, rtol=0.5, atol=1) if is_float(dtype) else changed
    if lost.any():
        raise OpscopeError(f"{problem}, and the value {source[lost].flat[0]} would not survive the cast")
    if changed.any():
        warn(f"input '{name}' was rounded from {given} to {dtype}")
    return cast
