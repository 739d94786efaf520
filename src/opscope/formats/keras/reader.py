"""Recognising Keras files, and finding the configuration and the weights in them."""

from __future__ import annotations

import json
import os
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
from opscope.formats.keras import CONFIG, METADATA, WEIGHTS, find_config
from opscope.formats.keras.config import has_layers
from opscope.formats.keras.dialect import KerasDialect
from opscope.formats.keras.layers import LayerBuilder
from opscope.formats.keras.weight_index import WeightIndex
from opscope.formats.lazy_weights import LazyWeight, missing_weight
from opscope.formats.unsupported import zip_names
from opscope.graph.model import Graph, Model
from opscope.graph.weights import Weight

_HDF5_MAGIC = b"\x89HDF"
_ZIP_MAGIC = b"PK\x03\x04"
_MAX_CONFIG_BYTES = 64 << 20
_DAMAGE_ERRORS = (*UNREADABLE_ERRORS, zipfile.BadZipFile, zlib.error)


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file is a `.keras` archive, the configuration of an unzipped one, or any HDF5 file."""
    if _is_unzipped(source, head):
        return True
    if head.startswith(_ZIP_MAGIC):
        names = zip_names(source, head)
        return b"config.json" in names and b"metadata.json" in names and b"/data.pkl" not in names
    return head.startswith(_HDF5_MAGIC)


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Return None: Keras models are read only from files."""
    return None


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a `.keras` archive or an `.h5` file, and leave its weights where they are."""
    is_archive, is_unzipped = head.startswith(_ZIP_MAGIC), _is_unzipped(source, head)
    dialect = KerasDialect(source.path)
    graph = Graph("", dialect, None)
    model = Model("keras", graph, file_size=source.size)
    if source.path:
        model.path = source.name

    try:
        weight_group = ""
        if is_archive:
            model.format_version = ".keras"
            model_config, version = _read_archive_config(source)
        elif is_unzipped:
            model.format_version, model.path = ".keras, unzipped", os.path.dirname(source.name) or os.curdir
            model_config, version = _read_folder_config(source)
        else:
            model.format_version = "HDF5"
            model_config, version = _read_hdf5_config(source)
            weight_group = "model_weights"
        try:
            weights = _list_weights(_weights_beside(source, model) if is_unzipped else source, is_archive)
        except KeyError:
            weights = {}
            model.unknown = frozenset({"weights"})
            model.warnings.append("the archive has no model.weights.h5, so its weights are unknown")
        graph.name = str(model_config["config"].get("name", ""))
        index = WeightIndex(weights, is_archive or is_unzipped)
        LayerBuilder(dialect, index).fill(graph, model_config, weight_group)
        if left_over := index.left_over():
            model.warnings.append(
                f"the weights in '{left_over[0].rpartition('/vars/')[0]}' belong to no layer of its "
                "configuration, and are not counted. Keras saves such a file of a Sequential that lists "
                "a layer twice, and cannot load it"
            )
    except _DAMAGE_ERRORS as error:
        raise OpscopeError(
            f"{source.name} is damaged or not a Keras model: {type(error).__name__}: {error}"
        ) from None

    if not has_layers(model_config["config"]):
        model.unknown |= {"inputs_and_outputs"}
        class_name = model_config["class_name"]
        model.warnings.append(f"{class_name} is a subclassed model, whose wiring is in its code")
    model.producer = f"Keras {version}" if version else version
    link_graph(graph)
    return model


def _is_unzipped(source: Source, head: bytes) -> bool:
    folder, name = os.path.split(source.name)
    return (
        source.path is not None and name == CONFIG and b'"class_name"' in head and bool(find_config(folder))
    )


def _read_folder_config(config: Source) -> tuple[Any, Any]:
    """Like `_read_archive_config`."""
    metadata = Source.of_file(os.path.join(os.path.dirname(config.name), METADATA))
    _check_config_size(config, max(config.size, metadata.size))
    contents = [json.loads(decode_text(file.read(0, file.size))) for file in (config, metadata)]
    return contents[0], contents[1].get("keras_version")


def _weights_beside(config: Source, model: Model) -> Source:
    """The weights of an unzipped archive, which become one of the model's files. Raises KeyError for none."""
    path = os.path.join(os.path.dirname(config.name), WEIGHTS)
    if not os.path.isfile(path):
        raise KeyError(WEIGHTS)
    weights = Source.of_file(path)
    model.dialect.files().append(weights.path or path)
    model.file_size = config.size + weights.size
    return weights


def _check_config_size(source: Source, size: int) -> None:
    if size > _MAX_CONFIG_BYTES:
        raise OpscopeError(f"the configuration in {source.name} is above 64 MiB, which is opscope's limit")


def _read_archive_config(source: Source) -> tuple[Any, Any]:
    """The model's configuration in a `.keras` archive, and the version of Keras that wrote it."""
    with source.open() as file, zipfile.ZipFile(file) as archive:
        check_expansion(source.name, source.size, sum(member.file_size for member in archive.infolist()))
        _check_config_size(source, max(archive.getinfo(name).file_size for name in (CONFIG, METADATA)))
        model_config = json.loads(archive.read(CONFIG))
        metadata = json.loads(archive.read(METADATA))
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
            file = stack.enter_context(archive.open(WEIGHTS))
        yield stack.enter_context(h5py.File(file, "r"))


def _list_weights(source: Source, is_archive: bool) -> dict[str, Weight]:
    """The file's datasets by their paths. Links, and data that lies in other files, are not followed."""
    weights: dict[str, Weight] = {}

    def add_if_dataset(path: str, item: Any) -> None:
        if not hasattr(item, "dtype") or item.shape is None or item.external or item.is_virtual:
            return
        # HDF5 has no bfloat16, so Keras stores two opaque bytes. Only an archive names the type.
        is_bfloat16 = item.attrs.get("dtype") == "bfloat16" or item.dtype.str == "|V2"
        dtype = "bfloat16" if is_bfloat16 else item.dtype.name
        if is_bfloat16 or item.dtype.kind in "biufc":
            weights[path] = LazyWeight(
                path, dtype, item.shape, partial(_read_chunks, source, is_archive, path, dtype)
            )
        else:
            weights[path] = missing_weight(path, "unknown", item.shape, f"it is stored as {item.dtype.str}")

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
