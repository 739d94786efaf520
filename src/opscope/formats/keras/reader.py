"""Recognising Keras files, and finding the configuration and the weights in them."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from opscope.base.errors import UNREADABLE_ERRORS, OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import CHUNK_BYTES, Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import link_graph
from opscope.formats.keras.dialect import KerasDialect
from opscope.formats.keras.layers import LayerBuilder
from opscope.formats.keras.weight_index import WeightIndex
from opscope.formats.lazy_weights import LazyWeight
from opscope.formats.unsupported import zip_names
from opscope.graph.model import Graph, Model
from opscope.graph.weights import Weight

_HDF5_MAGIC = b"\x89HDF"
_ZIP_MAGIC = b"PK\x03\x04"
_MAX_CONFIG_BYTES = 64 << 20
_DAMAGE_ERRORS = (*UNREADABLE_ERRORS, zipfile.BadZipFile, zlib.error)


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file is a `.keras` archive, or any HDF5 file."""
    if head.startswith(_ZIP_MAGIC):
        names = zip_names(source, head)
        return b"config.json" in names and b"metadata.json" in names and b"/data.pkl" not in names
    return head.startswith(_HDF5_MAGIC)


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Return None: Keras models are read only from files."""
    return None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a `.keras` archive or an `.h5` file, and leave its weights where they are."""
    is_archive = head.startswith(_ZIP_MAGIC)
    dialect = KerasDialect(source.path)
    graph = Graph("", dialect, None)
    model = Model("keras", graph, file_size=source.size)
    if source.path:
        model.path = source.name

    try:
        if is_archive:
            model.format_version = ".keras"
            model_config, version = _read_archive_config(source)
            weight_group = ""
        else:
            model.format_version = "HDF5"
            model_config, version = _read_hdf5_config(source)
            weight_group = "model_weights"
        try:
            weights = _list_weights(source, is_archive)
        except KeyError:
            weights = {}
            model.unknown = frozenset({"weights"})
            model.warnings.append("the archive has no model.weights.h5, so its weights are unknown")
        graph.name = str(model_config["config"].get("name", ""))
        LayerBuilder(dialect, WeightIndex(weights, is_archive)).fill(graph, model_config, weight_group)
    except _DAMAGE_ERRORS as error:
        raise OpscopeError(
            f"{source.name} is damaged or not a Keras model: {type(error).__name__}: {error}"
        ) from None

    if "layers" not in model_config["config"]:
        model.unknown |= {"inputs_and_outputs"}
        class_name = model_config["class_name"]
        model.warnings.append(f"{class_name} is a subclassed model, whose wiring is in its code")
    model.producer = f"Keras {version}" if version else version
    link_graph(graph)
    return model


def _read_archive_config(source: Source) -> tuple[Any, Any]:
    """The model's configuration in a `.keras` archive, and the version of Keras that wrote it."""
    with source.open() as file, zipfile.ZipFile(file) as archive:
        check_expansion(source.name, source.size, sum(member.file_size for member in archive.infolist()))
        for name in ("config.json", "metadata.json"):
            if archive.getinfo(name).file_size > _MAX_CONFIG_BYTES:
                raise OpscopeError(
                    f"the configuration in {source.name} is above 64 MiB, which is opscope's limit"
                )
        model_config = json.loads(archive.read("config.json"))
        metadata = json.loads(archive.read("metadata.json"))
        return model_config, metadata.get("keras_version")


def _read_hdf5_config(source: Source) -> tuple[Any, Any]:
    """The model's configuration in an `.h5` file, and the version of Keras that wrote it."""
    with _open_hdf5(source, is_archive=False) as root:
        if "model_config" not in root.attrs:
            raise OpscopeError(
                f"{source.name} is an HDF5 file with no Keras model in it; it may hold only weights"
            )
        config_text = root.attrs.get("model_config")
        version = root.attrs.get("keras_version")
    if isinstance(config_text, bytes):
        config_text = decode_text(config_text)
    if isinstance(version, bytes):
        version = decode_text(version)
    model_config = json.loads(config_text)
    if isinstance(model_config["config"], list):  # an old Sequential
        model_config["config"] = {"layers": model_config["config"]}
    return model_config, version


@contextmanager
def _open_hdf5(source: Source, is_archive: bool) -> Iterator[Any]:
    """Open the file itself, or the weights in an archive. Raises KeyError if the archive has none."""
    try:
        import h5py
    except ImportError:
        raise OpscopeError("reading Keras files needs the `keras` extra: pip install h5py") from None
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open())
        if is_archive:
            archive = stack.enter_context(zipfile.ZipFile(file))
            file = stack.enter_context(archive.open("model.weights.h5"))
        yield stack.enter_context(h5py.File(file, "r"))


def _list_weights(source: Source, is_archive: bool) -> dict[str, Weight]:
    """The file's datasets by their paths. Links, and data that lies in other files, are not followed."""
    weights: dict[str, Weight] = {}

    def add_if_dataset(path: str, item: Any) -> None:
        if not hasattr(item, "dtype") or item.shape is None or item.external or item.is_virtual:
            return
        # HDF5 has no bfloat16, so Keras names it in an attribute.
        dtype = "bfloat16" if item.attrs.get("dtype") == "bfloat16" else item.dtype.name
        fetch = partial(_read_chunks, source, is_archive, path, dtype)
        weights[path] = LazyWeight(path, dtype, item.shape, fetch)

    with _open_hdf5(source, is_archive) as root:
        root.visititems(add_if_dataset)
    return weights


def _read_chunks(source: Source, is_archive: bool, path: str, dtype: str) -> Iterator[Any]:
    """Read a dataset as flat arrays, each of whole rows."""
    from opscope.graph.dtypes import numpy_dtype

    try:
        with _open_hdf5(source, is_archive) as root:
            dataset = root[path]
            check_expansion(f"{path} in {source.name}", source.size, dataset.nbytes)
            for selection in _chunk_selections(dataset):
                chunk = dataset[selection].reshape(-1)
                if dtype == "bfloat16":
                    chunk = chunk.view(numpy_dtype(dtype))
                yield chunk
    except _DAMAGE_ERRORS as error:
        raise OpscopeError(f"cannot read {path} in {source.name}: {error}") from None


def _chunk_selections(dataset: Any) -> Iterator[Any]:
    """The indices that cut a dataset into chunks of about `CHUNK_BYTES`."""
    if not dataset.shape:
        yield Ellipsis  # a scalar has no rows
        return
    rows = dataset.shape[0]
    rows_per_chunk = max(1, CHUNK_BYTES * rows // max(1, dataset.nbytes))
    for start in range(0, rows, rows_per_chunk):
        yield slice(start, start + rows_per_chunk)
