"""Activations by value: in memory up to a budget, and beyond it in a temporary file."""

from __future__ import annotations

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from opscope.base.errors import OpscopeError, reason
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues

_MAX_UNCOUNTED_BYTES = 1024


@dataclass(frozen=True, slots=True)
class _OnDisk:
    """Stands for an array that is in the temporary file."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class MemoryBudget:
    """The memory that several caches share, and the temporary file for what does not fit."""

    def __init__(self, total_bytes: int, samples_in_memory: int | None = None) -> None:
        """With `samples_in_memory`, the later samples go to the file even if they would fit."""
        self._free_bytes = total_bytes // 2
        self._samples_in_memory = samples_in_memory
        self.stage_bytes = total_bytes // 4
        """How much one stage of a run may return. It needs about as much again to work in."""
        self._file: IO[bytes] | None = None
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)
        """By size, the places in the file that can be written again. Tensors' sizes recur."""

    def store(self, data: Data, sample: int = 0) -> Data:
        """Count the data against the budget or write it to disk. Returns an entry for `load` and `free`."""
        size = _counted_bytes(data)
        may_stay = not size or self._samples_in_memory is None or sample < self._samples_in_memory
        if may_stay and size <= self._free_bytes:
            self._free_bytes -= size
            return data
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="opscope-")  # noqa: SIM115
            if self._free_offsets[size]:
                offset = self._file.seek(self._free_offsets[size].pop())
            else:
                offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise OpscopeError(
                f"cannot set activations aside in {tempfile.gettempdir()}: {reason(error)}. "
                "Raise `memory_budget=`, set TMPDIR, or use smaller inputs"
            ) from None
        return _OnDisk(offset, data.dtype, data.shape)

    def load(self, entry: Data) -> Data:
        """The data of an entry."""
        if not isinstance(entry, _OnDisk) or self._file is None:
            return entry
        array = np.empty(entry.shape, entry.dtype)
        self._file.seek(entry.offset)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
        return array

    def free(self, entry: Data) -> None:
        """Give back an entry's memory, or its place in the file."""
        if isinstance(entry, _OnDisk):
            self._free_offsets[entry.nbytes].append(entry.offset)
        else:
            self._free_bytes += _counted_bytes(entry)

    def close(self) -> None:
        """Delete the temporary file."""
        if self._file is not None:
            self._file.close()


class ActivationCache(MutableMapping[Value, Data]):
    """One sample's tensors, kept within a shared budget."""

    def __init__(self, budget: MemoryBudget, initial: KnownValues | None = None, sample: int = 0) -> None:
        self._budget = budget
        self._sample = sample
        self._entries: dict[Value, Data] = {}
        self.update(initial or {})

    def nbytes(self, value: Value) -> int:
        """A tensor's size, without loading it. 0 for one that is absent or tiny."""
        entry = self._entries.get(value)
        if isinstance(entry, _OnDisk):
            return entry.nbytes
        return _counted_bytes(entry)

    def discard(self, value: Value) -> None:
        """Remove a tensor if it is there, without loading it."""
        if value in self._entries:
            del self[value]

    def clear(self) -> None:
        for value in list(self._entries):
            del self[value]

    def __getitem__(self, value: Value) -> Data:
        return self._budget.load(self._entries[value])

    def __setitem__(self, value: Value, data: Data) -> None:
        self.discard(value)
        self._entries[value] = self._budget.store(data, self._sample)

    def __delitem__(self, value: Value) -> None:
        self._budget.free(self._entries.pop(value))

    def __contains__(self, value: object) -> bool:
        return value in self._entries

    def __iter__(self) -> Iterator[Value]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _counted_bytes(data: Data) -> int:
    """The size of data that could go to disk. Containers, strings and tiny arrays always stay in memory."""
    if isinstance(data, np.ndarray) and not data.dtype.hasobject and data.nbytes > _MAX_UNCOUNTED_BYTES:
        return int(data.nbytes)
    return 0
