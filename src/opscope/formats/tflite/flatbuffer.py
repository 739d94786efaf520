"""Reading a FlatBuffer's tables by the schema in `schema.json`, a page of the file at a time.

The FlatBuffers library needs the whole file in memory or mapped, and checks no offset.
"""

from __future__ import annotations

import json
import struct
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from opscope.base.source import Source
from opscope.formats.damage import check_structure_size, require_range

_PAGE_BYTES = 1 << 14
_MAX_PAGES = 256
_MAX_READS_PER_BYTE, _ALWAYS_ALLOWED_BYTES = 16, 1 << 22
"""Tables may share what they point at, so a small file could be read without end."""


@cache
def schema() -> dict[str, Any]:
    """By name, each enum as the list of its members, and each table as a dict of its fields.

    A field is its slot, its kind and its default. A kind is a letter of `struct`, `string`, `union`, or a
    table's name. That of a vector is in square brackets.
    """
    found: dict[str, Any] = json.loads(Path(__file__).with_name("schema.json").read_text(encoding="utf-8"))
    return found


def enum_name(enum: str, number: int) -> str:
    """A member's name or, if it is newer than the schema, its number."""
    names = schema()[enum]
    return str(names[number] or number) if 0 <= number < len(names) else str(number)


class Buffer:
    """Random access to an open file."""

    def __init__(self, source: Source, file: BinaryIO) -> None:
        self.source = source
        self._file = file
        self._pages: dict[int, bytes] = {}
        self._budget = _ALWAYS_ALLOWED_BYTES + _MAX_READS_PER_BYTE * source.size

    def read(self, start: int, length: int) -> bytes:
        """Exactly these bytes."""
        require_range(self.source, start, length, "a part")
        self._budget -= length + 1
        if self._budget < 0:
            raise ValueError("its tables point at the same bytes too often")
        number, offset = divmod(start, _PAGE_BYTES)
        if offset + length > _PAGE_BYTES:
            check_structure_size(self.source, length, "a list")
            self._file.seek(start)
            return self._file.read(length)
        if number not in self._pages:
            if len(self._pages) >= _MAX_PAGES:
                self._pages.clear()
            self._file.seek(number * _PAGE_BYTES)
            self._pages[number] = self._file.read(_PAGE_BYTES)
        return self._pages[number][offset : offset + length]

    def number(self, kind: str, start: int) -> Any:
        """One number, whose kind is a letter of `struct`."""
        return struct.unpack(f"<{kind}", self.read(start, struct.calcsize(kind)))[0]

    def follow(self, start: int) -> int:
        """The position that the offset at `start` points at."""
        return start + int.from_bytes(self.read(start, 4), "little")

    def root(self, name: str, start: int = 0) -> Table:
        """The table of the FlatBuffer that begins at `start`."""
        return Table(self, self.follow(start), schema()[name])


class Table:
    """A table, whose fields are read on demand."""

    __slots__ = ("_buffer", "_offsets", "_start", "fields")

    def __init__(self, buffer: Buffer, start: int, fields: dict[str, Any]) -> None:
        self._buffer, self._start, self.fields = buffer, start, fields
        vtable = start - buffer.number("i", start)
        count = max(0, buffer.number("H", vtable) // 2 - 2)
        self._offsets = struct.unpack(f"<{count}H", buffer.read(vtable + 4, 2 * count))

    def __getitem__(self, name: str) -> Any:
        """A field's value. If it is absent, that is its default, an empty string or list, or None."""
        _, kind, default = self.fields[name]
        buffer, position = self._buffer, self._position(name)
        if kind == "string":
            return buffer.read(*self.range_of(name)).decode(errors="replace")
        if kind.startswith("["):
            return self._vector(kind[1:-1], *self.range_of(name))
        if position is None:
            return default
        return buffer.number(kind, position) if len(kind) == 1 else self.as_table(name, kind)

    def as_table(self, name: str, kind: str) -> Table | None:
        """A field as a table of this kind, as a union's is. None if either is missing."""
        position = self._position(name)
        if position is None or not isinstance(fields := schema().get(kind), dict):
            return None
        return Table(self._buffer, self._buffer.follow(position), fields)

    def range_of(self, name: str) -> tuple[int, int]:
        """Where a vector's or a string's elements start, and how many they are."""
        position = self._position(name)
        if position is None:
            return 0, 0
        start = self._buffer.follow(position)
        return start + 4, self._buffer.number("I", start)

    def _vector(self, kind: str, start: int, count: int) -> list[Any]:
        buffer = self._buffer
        if len(kind) == 1:
            return list(struct.unpack(f"<{count}{kind}", buffer.read(start, count * struct.calcsize(kind))))
        offsets = self._vector("I", start, count)
        return [
            Table(buffer, start + 4 * index + offset, schema()[kind]) for index, offset in enumerate(offsets)
        ]

    def _position(self, name: str) -> int | None:
        slot = self.fields[name][0]
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._start + offset if offset else None
