"""Weights that an edit computes. They wait in files, so that any number of them costs no memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from opscope.base.errors import OpscopeError, reason
from opscope.base.temporary import temporary_folder
from opscope.formats.onnx.schema import TensorProto
from opscope.formats.onnx.tensors.external import ExternalFiles
from opscope.formats.onnx.tensors.weights import EXTERNAL, DenseWeight, Storage
from opscope.formats.onnx.types import CODES
from opscope.formats.packing import to_raw
from opscope.graph.dtypes import BITS, dtype_of
from opscope.onnx_edit.draft import MIN_EXTERNAL_BYTES


class WeightFolder:
    """A temporary folder with a file for each new weight. Its weights can be read until it is closed."""

    def __init__(self) -> None:
        self._folder = temporary_folder()
        self._storage = Storage(ExternalFiles(None, {"external_data_dir": self._folder.name}))

    def add(self, array: NDArray[Any]) -> DenseWeight:
        """Store an array of numbers."""
        return self.add_chunks([array], dtype_of(array), array.shape)

    def add_if_large(self, array: NDArray[Any]) -> NDArray[Any] | DenseWeight:
        """Store an array, unless it can as well go straight into a model's message."""
        is_plain = BITS[dtype_of(array)] >= 8
        return array if array.nbytes < MIN_EXTERNAL_BYTES and is_plain else self.add(array)

    def add_chunks(self, chunks: Iterable[NDArray[Any]], dtype: str, shape: tuple[int, ...]) -> DenseWeight:
        """Store a tensor whose elements come in pieces, in row-major order."""
        location = str(len(self._storage.external.files))
        try:
            with open(os.path.join(self._folder.name, location), "wb") as file:
                file.writelines(to_raw(chunk, dtype) for chunk in chunks)
        except OSError as error:
            raise OpscopeError(
                f"cannot set new weights aside in {tempfile.gettempdir()}: {reason(error)}. Set TMPDIR"
            ) from None
        tensor = TensorProto(data_type=CODES[dtype], dims=shape, data_location=EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        return DenseWeight(tensor, self._storage)

    def close(self) -> None:
        """Delete the files."""
        self._folder.cleanup()
