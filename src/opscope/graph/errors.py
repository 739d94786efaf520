"""The one exception that bad input raises."""


class OpscopeError(Exception):
    """A file, name or option cannot be used. The message says why, and what to do about it."""
