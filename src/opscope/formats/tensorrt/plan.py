"""The header of a serialized engine. The format is not documented: this is what files were seen to hold."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed
from opscope.base.source import Source

_MAGICS = (b"ptrt", b"ftrt", b"vtrt")
_SIZE, _VERSION, _END = 0x10, 0x18, 0x1C
_LONGEST_PREFIX = 1 << 24


@dataclass(frozen=True, slots=True)
class Header:
    start: int
    """Where the plan begins. Ultralytics puts the length of a JSON object, and that object, before it."""
    magic: str
    version: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)


def plan_start(source: Source, head: bytes) -> int | None:
    if head.startswith(_MAGICS):
        return 0
    start = 4 + int.from_bytes(head[:4], "little")
    is_prefixed = head[4:5] == b"{" and start < min(source.size, _LONGEST_PREFIX)
    return start if is_prefixed and source.read(start, 4) in _MAGICS else None


def read_header(source: Source, start: int) -> Header:
    head = source.read(start, _END)
    magic, present = head[:4].decode(), source.size - start
    if len(head) < _END:
        raise OpscopeError(f"{source.name} is a truncated TensorRT engine: it has only {source.size} bytes")
    metadata = _prefix(source, start) if start else {}
    if magic == "ptrt":
        return Header(start, magic, None, metadata)
    if (size := int.from_bytes(head[_SIZE:_VERSION], "little")) > present:
        raise OpscopeError(
            f"{source.name} is a truncated TensorRT engine: it has {present:,} bytes of {size:,}"
        )
    return Header(start, magic, ".".join(map(str, head[_VERSION:_END])), metadata)


def _prefix(source: Source, start: int) -> dict[str, str]:
    try:
        parsed = json.loads(source.read(4, start - 4))
    except MALFORMED as error:
        raise OpscopeError(
            f"the JSON at the start of {source.name} is damaged: {describe_malformed(error)}"
        ) from None
    return {key: held if isinstance(held, str) else json.dumps(held) for key, held in parsed.items()}
