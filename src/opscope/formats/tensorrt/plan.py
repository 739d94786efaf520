"""The header of a plan, which is a serialized engine.

The format is not documented: this is what files were seen to hold. Ultralytics puts a prefix before the
plan: the length of a JSON object in four bytes, then that object.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed
from opscope.base.source import Source

_MAGICS = (b"ptrt", b"ftrt", b"vtrt")
_MAGIC_BYTES = 4
_OLDEST_CLASSIC = 8
"""The first classic version whose header has this layout."""
_SIZE_FIELD = slice(0x10, 0x18)
_VERSION_FIELD = slice(0x18, 0x1C)
"""One byte for each of the four numbers in TensorRT's version."""
_HEADER_BYTES = 0x1C
_PREFIX_LENGTH_BYTES = 4
_MAX_PREFIX_BYTES = 1 << 24


@dataclass(frozen=True, slots=True)
class Header:
    """What can be read of a plan without TensorRT."""

    magic: str
    version: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    """The entries of Ultralytics' prefix."""

    @property
    def product(self) -> str:
        """What has built it. RTX has a magic of its own, and counts its versions from 1 again."""
        major = int((self.version or "0").partition(".")[0])
        return "TensorRT-RTX" if self.magic == "vtrt" and major < _OLDEST_CLASSIC else "TensorRT"


def plan_start(source: Source, head: bytes) -> int | None:
    """The offset at which a file's plan begins. None if the file is no engine."""
    if head.startswith(_MAGICS):
        return 0
    if not head.startswith(b"{", _PREFIX_LENGTH_BYTES):
        return None
    start = _PREFIX_LENGTH_BYTES + int.from_bytes(head[:_PREFIX_LENGTH_BYTES], "little")
    if start < min(source.size, _MAX_PREFIX_BYTES) and source.read(start, _MAGIC_BYTES) in _MAGICS:
        return start
    return None


def read_header(source: Source, start: int) -> Header:
    """Read the header of the plan at `start`, and check that the file is not truncated."""
    header = source.read(start, _HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise OpscopeError(f"{source.name} is a truncated TensorRT engine: it has only {source.size} bytes")
    magic = header[:_MAGIC_BYTES].decode()
    metadata = {}
    if start > 0:
        metadata = _read_prefix(source, start)
    if magic == "ptrt":  # an older layout, in which the size and the version are not known
        return Header(magic, None, metadata)
    declared_size = int.from_bytes(header[_SIZE_FIELD], "little")
    actual_size = source.size - start
    if declared_size > actual_size:
        raise OpscopeError(
            f"{source.name} is a truncated TensorRT engine: it has {actual_size:,} bytes of {declared_size:,}"
        )
    version = ".".join(map(str, header[_VERSION_FIELD]))
    return Header(magic, version, metadata)


def _read_prefix(source: Source, start: int) -> dict[str, str]:
    """The entries of the JSON object before the plan, each as text."""
    try:
        entries = json.loads(source.read(_PREFIX_LENGTH_BYTES, start - _PREFIX_LENGTH_BYTES))
    except MALFORMED_ERRORS as error:
        raise OpscopeError(
            f"the JSON at the start of {source.name} is damaged: {describe_malformed(error)}"
        ) from None
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in entries.items()}
