"""How work tells of itself: its progress, and its warnings."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told what is being done, and how many of how many parts are finished."""
Warn = Callable[[str], None]


def silently(task: str, done: int, total: int) -> None:
    """For a caller who did not ask."""
