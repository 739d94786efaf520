"""One line of a terminal that says what a command is doing, once it has taken a while."""

from __future__ import annotations

import shutil
import sys
import threading
import time

from opscope.render.terminal import escape_controls

_DELAY_SECONDS = 0.7
"""A command that finishes sooner shows no line."""
_TICK_SECONDS = 0.2
_MIN_SECONDS_BETWEEN_DRAWS = 0.1
_BAR_WIDTH = 20


class StatusLine:
    """The present task, a progress bar and a clock, on stderr if that is a terminal.

    A thread keeps the clock going, so work that reports no progress still shows that it is alive.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stop_event: threading.Event | None = None  # None while no thread is running
        self._progress = ("", 0, 1)  # one tuple, so that the thread never reads half of an update
        self._start_time = 0.0
        self._next_draw_time = 0.0
        self._drawn_width = 0

    def start(self, task: str) -> None:
        """Start the clock anew."""
        self.stop()
        if not sys.stderr.isatty():
            return
        self._start_time = time.monotonic()
        self._next_draw_time = self._start_time + _DELAY_SECONDS
        self._progress = (task, 0, 1)
        self._stop_event = threading.Event()
        threading.Thread(target=self._tick, args=(self._stop_event,), daemon=True).start()

    def update(self, task: str, done: int = 0, total: int = 1) -> None:
        """Show another task, or more progress. This is the `progress` function that the tools are given."""
        self._progress = (task, done, total)
        self._draw()

    def stop(self) -> None:
        """Stop the clock and wipe the line. Call it before anything is printed."""
        with self._lock:
            if self._stop_event is not None:
                self._stop_event.set()
            if self._drawn_width:
                blanks = " " * self._drawn_width
                print(f"\r{blanks}\r", end="", file=sys.stderr, flush=True)
            self._stop_event = None
            self._drawn_width = 0

    def _tick(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_TICK_SECONDS):
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            if self._stop_event is None:
                return
            now = time.monotonic()
            if now < self._next_draw_time:
                return
            task, done, total = self._progress
            line = f"{task}, {now - self._start_time:.0f} s"
            if total > 1:
                line = f"{_progress_bar(done, total)} {line}"
            max_width = shutil.get_terminal_size().columns - 1
            line = escape_controls(line)[:max_width]
            print(f"\r{line.ljust(self._drawn_width)}", end="", file=sys.stderr, flush=True)
            self._next_draw_time = now + _MIN_SECONDS_BETWEEN_DRAWS
            self._drawn_width = len(line)


def _progress_bar(done: int, total: int) -> str:
    filled = "#" * (_BAR_WIDTH * min(done, total) // total)
    return f"[{filled.ljust(_BAR_WIDTH)}]"


status = StatusLine()
