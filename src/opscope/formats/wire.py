"""The protobuf wire format: just enough to find fields without decoding them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from opscope.base.errors import OpscopeError
from opscope.base.limits import MOST_NODES

VARINT, FIXED64, LENGTH, GROUP_START, GROUP_END, FIXED32 = range(6)

Field = tuple[int, int, int, int, int]
"""Number, wire type, and three offsets: where the field starts, where its body starts, where it ends."""

_WINDOW_BYTES = 1 << 16
_LONGEST_HEADER = 20
_MOST_SMALL_FIELDS = 3 * MOST_NODES


class WireError(Exception):
    """The bytes are not a protobuf message."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(f"{problem} at byte {offset:,}")
        self.offset = offset


class OverrunError(WireError):
    """A field reaches past the end of the message that holds it."""

    def __init__(self, number: int, offset: int, end: int) -> None:
        super().__init__("a field is longer than the message around it", offset)
        self.number = number
        self.end = end


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    """What precedes the body of a length-delimited field."""
    return varint(number << 3 | LENGTH) + varint(length)


def delimited(number: int, body: bytes) -> bytes:
    return header(number, len(body)) + body


class Reader:
    """Reads through a small window. A memory map would count every page it touches as resident."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._window = b""
        self._base = 0
        self.passed_over = 0
        """How many fields were too short to be given."""

    def read(self, start: int, end: int) -> bytes:
        if self._base <= start and end <= self._base + len(self._window):
            return self._window[start - self._base : end - self._base]
        self._file.seek(start)
        return self._file.read(end - start)

    def fields(self, start: int, end: int, longer_than: int = -1) -> Iterator[Field]:
        """The fields of the message in a byte range; with `longer_than`, only those above that size."""
        position = start
        groups = 0
        window, base, limit = b"", 0, -1
        while position < end:
            if position > limit:
                window, base = self._window_at(position)
                limit = base + len(window) - _LONGEST_HEADER
            at = position - base
            try:
                tag = window[at]
                at += 1
                if tag > 0x7F:
                    tag, at = _read_varint(window, at - 1, base)
                kind = tag & 7
                if kind == LENGTH:
                    length = window[at]
                    at += 1
                    if length > 0x7F:
                        if window[at] <= 0x7F:
                            length += (window[at] - 1) << 7
                            at += 1
                        else:
                            length, at = _read_varint(window, at - 1, base)
                elif kind == VARINT:
                    length = _read_varint(window, at, base)[1] - at
                elif kind in (FIXED32, FIXED64):
                    length = 4 if kind == FIXED32 else 8
                elif kind == GROUP_START or (kind == GROUP_END and groups):
                    groups += 1 if kind == GROUP_START else -1
                    position = base + at
                    continue
                else:
                    raise WireError("an invalid field type", position)
            except IndexError:
                raise OverrunError(0, position, end + 1) from None
            if tag < 8:
                raise WireError("an invalid field number", position)
            field_end = base + at + length
            if field_end > end:
                raise OverrunError(tag >> 3, position, field_end)
            # Groups are obsolete, so what is inside one belongs to no schema of ours.
            if length > longer_than and not groups:
                yield tag >> 3, kind, position, base + at, field_end
            else:
                self.passed_over += 1
                if self.passed_over > _MOST_SMALL_FIELDS:  # before protobuf makes an object of each
                    raise OpscopeError(
                        f"the model has more than {_MOST_SMALL_FIELDS:,} nodes and tensors, "
                        "which is opscope's limit"
                    )
            position = field_end
        if groups:
            raise WireError("an unclosed group", position)

    def _window_at(self, position: int) -> tuple[bytes, int]:
        if not self._base <= position <= self._base + len(self._window) - _LONGEST_HEADER:
            self._file.seek(position)
            self._window, self._base = self._file.read(_WINDOW_BYTES), position
        return self._window, self._base


def _read_varint(window: bytes, at: int, base: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = window[at]
        at += 1
        number |= (byte & 0x7F) << shift
        if byte <= 0x7F:
            return number, at
    raise WireError("an overlong number", base + at)
