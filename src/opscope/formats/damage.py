"""What the readers of binary and structured files share to refuse a damaged one."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from opscope.base.errors import UNREADABLE_ERRORS, OpscopeError, describe_malformed
from opscope.base.source import Source

MAX_STRUCTURE_BYTES = 256 << 20
"""The limit on a part of a file that is parsed whole, such as a JSON header."""


@contextmanager
def damage_reported(source: Source, kind: str, *other_errors: type[Exception]) -> Iterator[None]:
    """Turn what a parser raises into an error that says that the file is not `kind`."""
    errors: tuple[type[Exception], ...] = (*UNREADABLE_ERRORS, struct.error, *other_errors)
    try:
        yield
    except errors as error:
        raise OpscopeError(f"{source.name} is damaged or not {kind}: {describe_malformed(error)}") from None


def require_range(source: Source, start: int, length: int, what: str) -> None:
    """Raise an error unless the file has these bytes."""
    if start < 0 or length < 0:
        raise OpscopeError(f"{source.name} is damaged: {what} has a negative offset or length")
    if start + length > source.size:
        where = f"{what} ends at byte {start + length:,}, of {source.size:,}"
        raise OpscopeError(f"{source.name} is cut short or damaged: {where}")


def check_structure_size(source: Source, length: int, what: str) -> None:
    """Raise an error if a part is too large to be parsed whole."""
    if length > MAX_STRUCTURE_BYTES:
        raise OpscopeError(f"in {source.name}, {what} has {length:,} bytes. opscope's limit is 256 MiB")


def read_limited(source: Source, start: int, length: int, what: str) -> bytes:
    """The bytes of a part that is parsed whole."""
    require_range(source, start, length, what)
    check_structure_size(source, length, what)
    return source.read(start, length)
