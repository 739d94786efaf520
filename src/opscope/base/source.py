"""Bytes that can be read by range, from a file or from memory."""

from __future__ import annotations

import io
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from opscope.base.errors import OpscopeError, reason

CHUNK_BYTES = 3 << 19
"""1.5 MiB: a whole number of elements of every type, the 6-bit ones too."""


@dataclass(frozen=True, slots=True)
class Source:
    """The bytes of a file, or bytes in memory.

    No file stays open. One that has changed since it was first seen is refused, not misread.
    """

    name: str
    """What messages call it."""
    size: int
    path: str | None = None
    """The file's real path. None if the bytes are in `content`."""
    modified_ns: int = 0
    content: bytes = b""

    @staticmethod
    def of_file(path: str) -> Source:
        """A source for a regular file. Nothing is read yet."""
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            raise OpscopeError(f"cannot open {path}: {reason(error)}") from None
        if not stat.S_ISREG(status.st_mode):
            raise OpscopeError(f"{path} is not a regular file")
        return Source(path, status.st_size, os.path.realpath(path), status.st_mtime_ns)

    @staticmethod
    def of_bytes(content: bytes, name: str = "the given bytes") -> Source:
        """A source for bytes in memory."""
        return Source(name, len(content), content=content)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the bytes for reading. An `OSError` inside the block becomes an `OpscopeError`."""
        if self.path is None:
            yield io.BytesIO(self.content)
            return
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
                    raise OpscopeError(f"{self.name} has changed since it was opened; load it again")
                yield file
        except OSError as error:
            raise OpscopeError(f"cannot read {self.name}: {reason(error)}") from None

    def require_unchanged(self) -> None:
        """Raise an error if the file has changed, for those who hand its path to a runtime."""
        with self.open():
            pass

    def read(self, start: int, length: int) -> bytes:
        """Read up to `length` bytes from `start`."""
        with self.open() as file:
            file.seek(start)
            return file.read(length)

    def chunks(self, start: int, length: int) -> Iterator[bytes]:
        """Read exactly `length` bytes from `start`, `CHUNK_BYTES` at a time."""
        with self.open() as file:
            file.seek(start)
            for offset in range(0, length, CHUNK_BYTES):
                chunk_size = min(CHUNK_BYTES, length - offset)
                chunk = file.read(chunk_size)
                if len(chunk) < chunk_size:
                    raise OpscopeError(f"{self.name} ends before byte {start + length:,}")
                yield chunk


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and make line ends `\\n`."""
    return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n")
