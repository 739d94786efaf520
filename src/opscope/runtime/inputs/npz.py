"""Samples of named values in numpy's .npz, readable with plain `numpy.load` and free of pickles.

One sample is stored under the tensors' own names. The archive's comment holds the layout's version.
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
from opscope.base.files import replacing
from opscope.base.limits import check_expansion
from opscope.graph.dtypes import dtype_of, is_native
from opscope.graph.types import ValueType
from opscope.runtime.data import Data

VERSION = 1

Sample = dict[str, Data]


def save_samples(path: str, samples: Sequence[Mapping[str, Data]]) -> None:
    # Not numpy.savez, which takes the names as keyword arguments: `file` is a tensor's name too.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = b"opscope tensors %d; samples %d" % (VERSION, len(samples))
        for number, sample in enumerate(samples):
            prefix = f"sample.{number}/" if len(samples) > 1 else ""
            for name, held in sample.items():
                for key, array in _flatten(prefix + name, held):
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, _portable(array), allow_pickle=False)


def load_samples(path: str, types: Mapping[str, ValueType]) -> list[Sample]:
    """`types` are those of the model's inputs, which tell how to put containers together again."""
    with zipfile.ZipFile(path) as archive:
        stamp = re.fullmatch(rb"opscope tensors (\d+); samples (\d+)", archive.comment)
        if stamp and int(stamp[1]) > VERSION:
            raise OpscopeError("it was written by a newer opscope")
        check_expansion("it", os.path.getsize(path), sum(member.file_size for member in archive.infolist()))
        arrays = {}
        for name in archive.namelist():
            if not name.endswith(".npy"):
                raise OpscopeError(
                    "it is a zip archive, but not of numpy arrays. torch.save files are never unpickled"
                )
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = read_array(member)
    if not stamp or int(stamp[2]) == 1:
        return [_assemble(arrays, types)]
    samples: dict[str, dict[str, NDArray[Any]]] = {}
    for key, array in arrays.items():
        prefix, _, name = key.partition("/")
        samples.setdefault(prefix, {})[name] = array
    return [_assemble(sample, types) for sample in samples.values()]


def read_array(file: Any) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "pickle" in str(error):
            raise OpscopeError(
                "it holds pickled Python objects, which are never loaded. Save plain arrays"
            ) from None
        raise


def _flatten(key: str, held: Data) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(held, dict):
        yield f"{key}/keys", np.array(list(held))
        yield f"{key}/values", np.array(list(held.values()))
    elif isinstance(held, list) and held:
        for position, item in enumerate(held):
            yield from _flatten(f"{key}/{position}", item)
    elif held is not None:
        yield key, np.asarray(held)


def _portable(array: NDArray[Any]) -> NDArray[Any]:
    """Strings as numpy's own; ml_dtypes' types widened, exactly, since .npy cannot name them."""
    dtype = dtype_of(array)
    if dtype == "string":
        return array.astype(str)
    return array if is_native(dtype) else plain_numbers(array, dtype)


def _assemble(arrays: dict[str, NDArray[Any]], types: Mapping[str, ValueType]) -> Sample:
    def has(key: str) -> bool:
        return any(name in arrays for name in (key, f"{key}/0", f"{key}/keys"))

    def take(key: str, wanted: ValueType) -> Data:
        if wanted.kind == "optional":
            return take(key, wanted.parts[0])
        if wanted.kind == "map" and f"{key}/keys" in arrays:
            return dict(zip(arrays.pop(f"{key}/keys").tolist(), arrays.pop(f"{key}/values").tolist()))
        if wanted.kind != "sequence":
            return arrays.pop(key, None)
        items = list(np.atleast_1d(arrays.pop(key, [])))
        while (
            has(f"{key}/{len(items)}") and (item := take(f"{key}/{len(items)}", wanted.parts[0])) is not None
        ):
            items.append(item)
        return items

    containers = {name: take(name, held) for name, held in types.items() if not held.is_tensor and has(name)}
    return containers | arrays
