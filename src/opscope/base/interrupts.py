"""Ctrl-C during a call into a library that swallows the exceptions of its Python callbacks."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_errors() -> Iterator[list[BaseException]]:
    """Raise at the end of the block the first exception that is put into the list. Ctrl-C puts one there."""
    errors: list[BaseException] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    takes_over = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, lambda *_: errors.append(KeyboardInterrupt()))
    try:
        yield errors
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if errors:
        raise errors[0]
