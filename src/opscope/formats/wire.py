"""The protobuf wire format: just enough to find fields without decoding them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from opscope.base.errors import OpscopeError
from opscope.base.limits import MAX_NODES

VARINT, FIXED64, LENGTH, GROUP_START, GROUP_END, FIXED32 = range(6)
"""The wire types. A field's tag has its wire type in the lowest three bits, and its number above those."""

Field = tuple[int, int, int, int, int]
"""Number, wire type, and three offsets: where the field starts, where its body starts, where it ends."""

_WINDOW_BYTES = 1 << 16
_MAX_HEADER_BYTES = 20
"""A tag and a length, which are varints of up to ten bytes each."""
_MAX_SKIPPED_FIELDS = 3 * MAX_NODES


class WireError(Exception):
    """The bytes are not a protobuf message."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(f"{problem} at byte {offset:,}")
        self.offset = offset


class OverrunError(WireError):
    """A field reaches past the end of the message that contains it."""

    def __init__(self, number: int, offset: int, end: int) -> None:
        super().__init__("a field is longer than the message around it", offset)
        self.number = number
        """The field's number, or 0 if its very header is cut off."""
        self.end = end
        """Where the field would end."""


def varint(number: int) -> bytes:
    """Encode a number that is not negative: seven bits a byte, with the top bit set on all but the last."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append((number & 0x7F) | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    """Encode the tag and length that precede the body of a length-delimited field."""
    return varint((number << 3) | LENGTH) + varint(length)


def delimited(number: int, body: bytes) -> bytes:
    """Encode a whole length-delimited field."""
    return header(number, len(body)) + body


class Reader:
    """Finds the fields of the protobuf messages in a file.

    It reads through a small window, as a memory map would count every page that it touches as resident.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._window = b""
        self._window_start = 0
        self._skipped_fields = 0

    def read(self, start: int, end: int) -> bytes:
        """The bytes in a range of the file."""
        if self._window_start <= start and end <= self._window_start + len(self._window):
            return self._window[start - self._window_start : end - self._window_start]
        self._file.seek(start)
        return self._file.read(end - start)

    def fields(self, start: int, end: int, longer_than: int = -1) -> Iterator[Field]:
        """The fields of the message in a byte range; with `longer_than`, only those above that size."""
        # This loop runs once for each node of a model, so the common cases are decoded without a call.
        position = start
        group_depth = 0
        window, window_start, refill_after = b"", 0, -1
        while position < end:
            if position > refill_after:
                window, window_start = self._window_at(position)
                refill_after = window_start + len(window) - _MAX_HEADER_BYTES
            index = position - window_start
            try:
                tag = window[index]
                index += 1
                if tag > 0x7F:
                    tag, index = _read_varint(window, index - 1, window_start)
                wire_type = tag & 7
                if wire_type == LENGTH:
                    length = window[index]
                    index += 1
                    if length > 0x7F:
                        if window[index] <= 0x7F:  # two bytes; the -1 takes off the first one's top bit
                            length += (window[index] - 1) << 7
                            index += 1
                        else:
                            length, index = _read_varint(window, index - 1, window_start)
                elif wire_type == VARINT:
                    _, varint_end = _read_varint(window, index, window_start)
                    length = varint_end - index
                elif wire_type == FIXED32:
                    length = 4
                elif wire_type == FIXED64:
                    length = 8
                elif wire_type == GROUP_START or (wire_type == GROUP_END and group_depth):
                    group_depth += 1 if wire_type == GROUP_START else -1
                    position = window_start + index
                    continue
                else:
                    raise WireError("an invalid field type", position)
            except IndexError:
                raise OverrunError(0, position, end + 1) from None
            if tag < 8:  # the number is 0
                raise WireError("an invalid field number", position)
            body_start = window_start + index
            field_end = body_start + length
            if field_end > end:
                raise OverrunError(tag >> 3, position, field_end)
            # Groups are obsolete, so what is inside one belongs to no schema that we read.
            if length > longer_than and not group_depth:
                yield tag >> 3, wire_type, position, body_start, field_end
            else:
                self._skipped_fields += 1
                if self._skipped_fields > _MAX_SKIPPED_FIELDS:  # before protobuf makes an object of each
                    raise OpscopeError(
                        f"the model has more than {_MAX_SKIPPED_FIELDS:,} nodes and tensors, "
                        "which is opscope's limit"
                    )
            position = field_end
        if group_depth:
            raise WireError("an unclosed group", position)

    def _window_at(self, position: int) -> tuple[bytes, int]:
        """A window that covers the header of the field at `position`, and the window's offset in the file."""
        if not self._window_start <= position <= self._window_start + len(self._window) - _MAX_HEADER_BYTES:
            self._file.seek(position)
            self._window = self._file.read(_WINDOW_BYTES)
            self._window_start = position
        return self._window, self._window_start


def _read_varint(window: bytes, index: int, window_start: int) -> tuple[int, int]:
    """Decode the varint at `window[index]`. Returns its value and the index after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = window[index]
        index += 1
        number |= (byte & 0x7F) << shift
        if byte <= 0x7F:
            return number, index
    raise WireError("an overlong number", window_start + index)
