"""Copying a protobuf message without its large tensors. Only messages that can hold one are entered."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from opscope.formats import wire

_DEEPEST = 100  # protobuf's own limit


@dataclass(frozen=True, slots=True)
class Stripper:
    reader: wire.Reader
    enclosing_nodes: Mapping[str, Mapping[int, str]]
    """For each kind of message, the fields through which the kind `tensor` can be reached."""
    tensor: Callable[[int, int], bytes]
    """What takes the place of the tensor in a byte range."""
    large_bytes: int
    lists: Mapping[str, Container[int]] = field(default_factory=dict)
    """Fields that show a message to be a long list, such as a tree ensemble's, with no tensor in it."""

    def message(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        if kind == "tensor":
            return self.tensor(start, end)
        if depth > _DEEPEST:
            raise wire.WireError("graphs are nested too deeply", start)
        enclosing_nodes, lists = self.enclosing_nodes[kind], self.lists.get(kind, ())
        pieces = []
        copied = start
        for number, wire_type, field_start, body, field_end in self.reader.fields(
            start, end, -1 if lists else self.large_bytes
        ):
            if number in lists:
                break
            if wire_type == wire.LENGTH and number in enclosing_nodes and field_end - body > self.large_bytes:
                pieces.append(self.reader.read(copied, field_start))
                stripped = self.message(enclosing_nodes[number], body, field_end, depth + 1)
                pieces += (wire.header(number, len(stripped)), stripped)
                copied = field_end
        pieces.append(self.reader.read(copied, end))
        return b"".join(pieces)
