"""Samples of named values in numpy's .npz, readable with plain `numpy.load` and free of pickles.

A single sample is stored under the tensors' own names, and each of several under `sample.0/NAME` and so on.
A sequence becomes `NAME/0`, `NAME/1`, ..., and a map `NAME/keys` and `NAME/values`. The archive's comment
holds the layout's version and the number of samples.
"""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.summary.statistics import plain_numbers
from opscope.base.errors import OpscopeError
from opscope.base.files import atomic_write
from opscope.base.limits import check_expansion
from opscope.graph.dtypes import dtype_of, is_native
from opscope.graph.types import ValueType
from opscope.runtime.data import Data

_LAYOUT_VERSION = 1

Sample = dict[str, Data]
"""The data for one run of a model, by name."""

_Arrays = dict[str, NDArray[Any]]


def save_samples(path: str, samples: Sequence[Mapping[str, Data]]) -> None:
    """Write samples to a .npz file, which appears whole or not at all."""
    # Not numpy.savez, which takes the names as keyword arguments: `file` is a tensor's name too.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = b"opscope tensors %d; samples %d" % (_LAYOUT_VERSION, len(samples))
        for number, sample in enumerate(samples):
            prefix = f"sample.{number}/" if len(samples) > 1 else ""
            for name, data in sample.items():
                for key, array in _flatten(prefix + name, data):
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, _to_npy_dtype(array), allow_pickle=False)


def load_samples(path: str, types: Mapping[str, ValueType]) -> Iterator[Sample]:
    """Read the samples in a .npz file, one at a time.

    `types` are those of the model's inputs, which tell how to put sequences and maps together again.
    """
    with zipfile.ZipFile(path) as archive:
        header = re.fullmatch(rb"opscope tensors (?P<version>\d+); samples (?P<count>\d+)", archive.comment)
        if header and int(header["version"]) > _LAYOUT_VERSION:
            raise OpscopeError("it was written by a newer opscope")
        check_expansion("it", os.path.getsize(path), sum(member.file_size for member in archive.infolist()))
        members = archive.namelist()
        if not all(member.endswith(".npy") for member in members):
            raise OpscopeError(
                "it is a zip archive, but not of numpy arrays. torch.save files are never unpickled"
            )
        if header:
            has_several = int(header["count"]) != 1
        else:  # the same layout may be written with `numpy.savez`, which leaves no comment
            has_several = bool(members) and all(re.match(r"sample\.\d+/", member) for member in members)
            has_several &= not any(member.removesuffix(".npy") in types for member in members)
        if not has_several:
            yield _unflatten(_read_members(archive, members, ""), types)
            return
        members_by_sample: dict[str, list[str]] = {}
        for member in members:
            members_by_sample.setdefault(member.partition("/")[0], []).append(member)
        for prefix, sample_members in members_by_sample.items():
            yield _unflatten(_read_members(archive, sample_members, f"{prefix}/"), types)


def read_array(file: Any) -> NDArray[Any]:
    """Read an array in the .npy format from an open file. Pickled objects are refused."""
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "pickle" in str(error):
            raise OpscopeError(
                "it holds pickled Python objects, which are never loaded. Save plain arrays"
            ) from None
        raise


def _read_members(archive: zipfile.ZipFile, members: Sequence[str], prefix: str) -> _Arrays:
    arrays = {}
    for name in members:
        with archive.open(name) as member:
            arrays[name.removeprefix(prefix).removesuffix(".npy")] = read_array(member)
    return arrays


def _to_npy_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Convert to a dtype that .npy can name: numpy's own strings, and for ml_dtypes an exact, wider type."""
    dtype = dtype_of(array)
    if dtype == "string":
        return array.astype(str)
    if is_native(dtype):
        return array
    return plain_numbers(array, dtype)


def _flatten(key: str, data: Data) -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays that store a value, with their keys. An empty optional has none."""
    if isinstance(data, dict):
        yield f"{key}/keys", np.array(list(data))
        yield f"{key}/values", np.array(list(data.values()))
    elif isinstance(data, list) and data:
        for position, item in enumerate(data):
            yield from _flatten(f"{key}/{position}", item)
    elif data is not None:
        yield key, np.asarray(data)


def _unflatten(arrays: _Arrays, types: Mapping[str, ValueType]) -> Sample:
    """Make a sample of the arrays, with the sequences, maps and optionals in `types` put together again."""
    containers = {}
    for name, value_type in types.items():
        if not value_type.is_tensor and _has_value(arrays, name):
            containers[name] = _pop_value(arrays, name, value_type)
    return containers | arrays


def _has_value(arrays: _Arrays, key: str) -> bool:
    """Whether a tensor, a sequence or a map is stored under the key."""
    return key in arrays or f"{key}/0" in arrays or f"{key}/keys" in arrays


def _pop_value(arrays: _Arrays, key: str, value_type: ValueType) -> Data:
    """Remove the arrays that store one value, and return that value. None if there is none of this type."""
    if value_type.kind == "optional":
        return _pop_value(arrays, key, value_type.parts[0])
    if value_type.kind == "map" and f"{key}/keys" in arrays:
        map_keys = arrays.pop(f"{key}/keys").tolist()
        map_values = arrays.pop(f"{key}/values").tolist()
        return dict(zip(map_keys, map_values))
    if value_type.kind != "sequence":
        return arrays.pop(key, None)
    # An empty sequence is one empty array, and a user's file may have the elements stacked in one.
    items = list(np.atleast_1d(arrays.pop(key, [])))
    while _has_value(arrays, f"{key}/{len(items)}"):
        item = _pop_value(arrays, f"{key}/{len(items)}", value_type.parts[0])
        if item is None:
            break
        items.append(item)
    return items
