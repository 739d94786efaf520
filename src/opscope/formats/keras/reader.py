"""Recognising Keras files, and finding the configuration and the weights in them."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from opscope.base.errors import UNREADABLE, OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import CHUNK_BYTES, Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import finish
from opscope.formats.keras.dialect import KerasDialect
from opscope.formats.keras.layers import LayerBuilder
from opscope.formats.lazy_weights import FetchedWeight
from opscope.formats.unsupported import zip_names
from opscope.graph.model import Graph, Model
from opscope.graph.weights import Weight

_HDF5, _ZIP = b"\x89HDF", b"PK\x03\x04"
_LARGEST_CONFIGURATION = 1 << 26
_DAMAGE = (*UNREADABLE, zipfile.BadZipFile, zlib.error)


def sniff(source: Source, head: bytes) -> bool:
    if head.startswith(_ZIP):
        names = zip_names(source, head)
        return b"config.json" in names and b"metadata.json" in names and b"/data.pkl" not in names
    return head.startswith(_HDF5)


def read_object(live: object, options: ReadOptions) -> Model | None:
    return None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    is_archive = head.startswith(_ZIP)
    dialect = KerasDialect(source.path)
    graph = Graph("", dialect, None)
    model = Model("keras", graph, path=source.name if source.path else None, file_size=source.size)
    try:
        config, version = _from_archive(source) if is_archive else _from_hdf5(source)
        try:
            weights = _weights(source, is_archive)
        except KeyError:
            weights, model.unknown = {}, frozenset({"weights"})
            model.warnings.append("the archive has no model.weights.h5, so its weights are unknown")
        graph.name = str(config["config"].get("name", ""))
        LayerBuilder(dialect, weights, is_archive).fill(graph, config, "" if is_archive else "model_weights")
    except _DAMAGE as error:
        raise OpscopeError(
            f"{source.name} is damaged or not a Keras model: {type(error).__name__}: {error}"
        ) from None
    if "layers" not in config["config"]:
        model.unknown |= {"ends"}
        model.warnings.append(f"{config['class_name']} is a subclassed model, whose wiring is in its code")
    model.format_version, model.producer = ".keras" if is_archive else "HDF5", version and f"Keras {version}"
    finish(graph)
    return model


def _from_archive(source: Source) -> tuple[Any, Any]:
    with source.open() as file, zipfile.ZipFile(file) as archive:
        check_expansion(source.name, source.size, sum(member.file_size for member in archive.infolist()))
        if any(
            archive.getinfo(name).file_size > _LARGEST_CONFIGURATION
            for name in ("config.json", "metadata.json")
        ):
            raise OpscopeError(
                f"the configuration in {source.name} is above 64 MiB, which is opscope's limit"
            )
        return json.loads(archive.read("config.json")), json.loads(archive.read("metadata.json")).get(
            "keras_version"
        )


def _from_hdf5(source: Source) -> tuple[Any, Any]:
    with _opened(source, False) as root:
        if "model_config" not in root.attrs:
            raise OpscopeError(
                f"{source.name} is an HDF5 file with no Keras model in it; it may hold only weights"
            )
        config, version = (root.attrs.get(name) for name in ("model_config", "keras_version"))
    config, version = (decode_text(held) if isinstance(held, bytes) else held for held in (config, version))
    parsed = json.loads(config)
    if isinstance(parsed["config"], list):  # an old Sequential
        parsed["config"] = {"layers": parsed["config"]}
    return parsed, version


@contextmanager
def _opened(source: Source, is_archive: bool) -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise OpscopeError("reading Keras files needs the `keras` extra: pip install h5py") from None
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open())
        if is_archive:
            file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open("model.weights.h5"))
        yield stack.enter_context(h5py.File(file, "r"))


def _weights(source: Source, is_archive: bool) -> dict[str, Weight]:
    """By their paths. Links, and data that lies in other files, are not followed."""
    found: dict[str, Weight] = {}

    def note(path: str, item: Any) -> None:
        if hasattr(item, "dtype") and item.shape is not None and not item.external and not item.is_virtual:
            dtype = "bfloat16" if item.attrs.get("dtype") == "bfloat16" else item.dtype.name
            found[path] = FetchedWeight(
                path, dtype, item.shape, partial(_values, source, is_archive, path, dtype)
            )

    with _opened(source, is_archive) as root:
        root.visititems(note)
    return found


def _values(source: Source, is_archive: bool, path: str, dtype: str) -> Iterator[Any]:
    from opscope.graph.dtypes import numpy_dtype

    try:
        with _opened(source, is_archive) as root:
            dataset = root[path]
            check_expansion(f"{path} in {source.name}", source.size, dataset.nbytes)
            rows = dataset.shape[0] if dataset.shape else 1
            step = max(1, CHUNK_BYTES * rows // max(1, dataset.nbytes))
            for start in range(0, rows, step):
                part = (dataset[start : start + step] if dataset.shape else dataset[...]).reshape(-1)
                yield part.view(numpy_dtype(dtype)) if dtype == "bfloat16" else part
    except _DAMAGE as error:
        raise OpscopeError(f"cannot read {path} in {source.name}: {error}") from None
