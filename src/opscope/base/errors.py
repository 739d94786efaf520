"""The one exception that bad input raises, and words for its messages."""

from collections.abc import Iterable


class OpscopeError(Exception):
    """A file, name or option cannot be used. The message says why, and what to do about it."""


def reason(error: Exception) -> str:
    """An operating system error without its number and path."""
    return (getattr(error, "strerror", None) or str(error)).lower()


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
"""What comes of following a parsed file, such as JSON, that is not laid out as expected."""
UNREADABLE = (*MALFORMED, OSError, EOFError, RuntimeError)
"""Those, and what numpy, h5py and zipfile raise for a damaged binary file."""


def describe_malformed(error: Exception) -> str:
    """One of those, in words for the file's owner."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def quoted(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(f"'{name}'" for name in listed[:most]) + more
