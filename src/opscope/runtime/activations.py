"""Activations by value: in memory up to a budget, and beyond it in a temporary file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from opscope.base.errors import OpscopeError, reason
from opscope.graph.model import Value
from opscope.runtime.data import Data

_ALWAYS_IN_MEMORY = 1024


@dataclass(frozen=True, slots=True)
class _Spilled:
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Store:
    """The budget and the file that several shelves share."""

    def __init__(self, budget: int) -> None:
        self.room = budget // 2
        self.stage_bytes = budget // 4
        """How much one stage of a run may return. It also needs about as much to work in."""
        self._file: IO[bytes] | None = None

    def keep(self, held: Data) -> Data:
        if _size(held) <= self.room:
            self.room -= _size(held)
            return held
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="opscope-")  # noqa: SIM115
            offset = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(held).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise OpscopeError(
                f"cannot set activations aside in {tempfile.gettempdir()}: {reason(error)}. "
                "Raise `memory_budget=`, set TMPDIR, or use smaller inputs"
            ) from None
        return _Spilled(offset, held.dtype, held.shape)

    def fetch(self, kept: Data) -> Data:
        if not isinstance(kept, _Spilled) or self._file is None:
            return kept
        array = np.empty(kept.shape, kept.dtype)
        self._file.seek(kept.offset)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
        return array

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class Shelf(MutableMapping[Value, Data]):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[Value, Data] = {}

    def nbytes(self, value: Value) -> int:
        kept = self._kept.get(value)
        return int(np.prod(kept.shape)) * kept.dtype.itemsize if isinstance(kept, _Spilled) else _size(kept)

    def __getitem__(self, value: Value) -> Data:
        return self._store.fetch(self._kept[value])

    def __setitem__(self, value: Value, held: Data) -> None:
        self.discard(value)
        self._kept[value] = self._store.keep(held)

    def __delitem__(self, value: Value) -> None:
        self._store.room += _size(self._kept.pop(value))

    def discard(self, value: Value) -> None:
        if value in self._kept:
            del self[value]

    def clear(self) -> None:
        for value in list(self._kept):
            del self[value]

    def __contains__(self, value: object) -> bool:
        return value in self._kept

    def __iter__(self) -> Iterator[Value]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)


def _size(held: Data) -> int:
    """Of what could be set aside."""
    is_plain = isinstance(held, np.ndarray) and not held.dtype.hasobject
    return int(held.nbytes) if is_plain and held.nbytes > _ALWAYS_IN_MEMORY else 0
