"""Copying a protobuf message without its large tensors. Only messages that can hold one are entered."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from opscope.formats import wire

_MAX_DEPTH = 100  # protobuf's own limit


@dataclass(frozen=True, slots=True)
class Stripper:
    """Copies messages from a file, and replaces each large tensor in them.

    It knows a schema only by kinds of message, which the caller names. A tensor's kind is `replace_tensor`.
    """

    reader: wire.Reader
    child_kinds: Mapping[str, Mapping[int, str]]
    """For each kind of message, the fields that lead to a tensor: their numbers and their own kinds."""
    replace_tensor: Callable[[int, int], bytes]
    """Given the start and end of a tensor in the file, returns the message that takes its place."""
    large_bytes: int
    """Messages of up to this size are copied as they are."""
    list_fields: Mapping[str, Container[int]] = field(default_factory=dict)
    """Fields that show a message to be a long list, such as a tree ensemble's, with no tensor in it."""

    def strip(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        """The message in a byte range of the file, with its large tensors replaced."""
        if kind == "tensor":
            return self.replace_tensor(start, end)
        if depth > _MAX_DEPTH:
            raise wire.WireError("graphs are nested too deeply", start)
        child_kinds = self.child_kinds[kind]
        list_fields = self.list_fields.get(kind, ())
        longer_than = self.large_bytes
        if list_fields:
            longer_than = -1  # a list's items are small, and the first one must be seen

        pieces = []
        copied_to = start
        for number, wire_type, field_start, body_start, field_end in self.reader.fields(
            start, end, longer_than
        ):
            if number in list_fields:
                break
            is_child = wire_type == wire.LENGTH and number in child_kinds
            if is_child and field_end - body_start > self.large_bytes:
                pieces.append(self.reader.read(copied_to, field_start))
                stripped = self.strip(child_kinds[number], body_start, field_end, depth + 1)
                pieces += (wire.header(number, len(stripped)), stripped)
                copied_to = field_end
        pieces.append(self.reader.read(copied_to, end))
        return b"".join(pieces)
