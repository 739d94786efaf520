"""One line of a terminal that says what a command is doing, once it has taken a while."""

from __future__ import annotations

import shutil
import sys
import threading
import time

from opscope.render.terminal import escape_controls

_PATIENCE = 0.7
_BAR = 20


class Status:
    """A thread keeps the clock going, so work that tells nothing of itself still shows that it is alive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped: threading.Event | None = None
        self._step = "", 0, 1
        self._started = self._due = 0.0
        self._shown = 0

    def start(self, task: str) -> None:
        self.stop()
        if sys.stderr.isatty():
            self._started = time.monotonic()
            self._due, self._step, self._stopped = self._started + _PATIENCE, (task, 0, 1), threading.Event()
            threading.Thread(target=self._tick, args=(self._stopped,), daemon=True).start()

    def tell(self, task: str, done: int = 0, total: int = 1) -> None:
        self._step = task, done, total
        self._draw()

    def stop(self) -> None:
        """Wipes the line. Call it before anything is printed."""
        with self._lock:
            if self._stopped is not None:
                self._stopped.set()
            if self._shown:
                print(f"\r{'':<{self._shown}}\r", end="", file=sys.stderr, flush=True)
            self._stopped, self._shown = None, 0

    def _tick(self, stopped: threading.Event) -> None:
        while not stopped.wait(0.2):
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            if self._stopped is None or (now := time.monotonic()) < self._due:
                return
            task, done, total = self._step
            bar = f"[{'#' * (_BAR * min(done, total) // total):<{_BAR}}] " if total > 1 else ""
            line = escape_controls(f"{bar}{task}, {now - self._started:.0f} s")[
                : shutil.get_terminal_size().columns - 1
            ]
            print(f"\r{line:<{self._shown}}", end="", file=sys.stderr, flush=True)
            self._due, self._shown = now + 0.1, len(line)


status = Status()
