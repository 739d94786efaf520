"""The one exception that bad input raises, and helpers for its messages."""

from collections.abc import Iterable


class OpscopeError(Exception):
    """A file, name or option cannot be used. The message says why, and what to do about it."""


def reason(error: Exception) -> str:
    """The text of an operating system error, in lower case and without its number and path."""
    return (getattr(error, "strerror", None) or str(error)).lower()


MAX_NESTING = 100
"""How deeply nested a text or JSON file is sure to be read."""
MALFORMED_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
"""The errors raised by walking a parsed file, such as JSON, that is not laid out as expected."""
UNREADABLE_ERRORS = (*MALFORMED_ERRORS, OSError, EOFError, RuntimeError)
"""`MALFORMED_ERRORS`, and the errors that numpy, h5py and zipfile raise for a damaged binary file."""


def describe_malformed(error: Exception) -> str:
    """Describe one of the errors above in words that make sense to the file's owner."""
    if isinstance(error, RecursionError):
        return f"it is nested too deeply. opscope's limit is {MAX_NESTING} levels"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return str(error)


def quote_names(names: Iterable[str], limit: int = 5) -> str:
    """List the first `limit` names in quotes, and count the rest: `'a', 'b' and 3 more`."""
    all_names = list(names)
    text = ", ".join(f"'{name}'" for name in all_names[:limit])
    if len(all_names) > limit:
        text += f" and {len(all_names) - limit:,} more"
    return text
