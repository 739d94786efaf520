"""The callbacks through which long work reports its progress and its warnings."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of the task, the number of its parts that are done, and the total."""
Warn = Callable[[str], None]
"""Called with the text of each warning."""


def no_progress(task: str, done: int, total: int) -> None:
    """A `Progress` callback that reports nothing."""
