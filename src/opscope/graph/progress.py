"""How long work tells of itself."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told what is being done, and how many of how many parts are finished."""


def silently(task: str, done: int, total: int) -> None:
    """For a caller who did not ask."""
