"""The one exception that bad input raises."""


class OpscopeError(Exception):
    """A file, name or option cannot be used. The message says why, and what to do about it."""


def reason(error: Exception) -> str:
    """An operating system error without its number and path."""
    return (getattr(error, "strerror", None) or str(error)).lower()
