"""Calling a runtime in a child process, so that its crash is only an error.

Only the messages between these two processes are unpickled, never a user's file.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.runtime.errors import RunError

_STDOUT, _STDERR = 1, 2
_MAX_MESSAGE_LENGTH = 400


class Worker:
    """A child process that runs a module which calls `serve`. It is started when it is needed."""

    def __init__(self, module: str, runtime: str) -> None:
        """`runtime` is what messages call it."""
        self._module = module
        self._runtime = runtime
        self._lock = threading.Lock()
        self._process: Any = None
        self._log: Any = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    @property
    def is_running(self) -> bool:
        """Whether the child still has what earlier calls have left in it."""
        return self._process is not None

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function in the child.

        Raises:
            RunError: It fails, or the child dies.
        """
        with self._lock:
            if self._process is None:
                self._start()
            log_start = os.fstat(self._log.fileno()).st_size
            try:
                pickle.dump((function, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                result, error = pickle.load(self._process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                message = self._describe_crash(log_start)
                self.stop()
                raise RunError(message) from None
            except BaseException:  # such as Ctrl-C, after which its next response would be a stale one
                self.stop()
                raise
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        """End the child."""
        self._process = None
        with suppress(OSError):
            self._resources.close()

    def _start(self) -> None:
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # -P keeps modules in the current folder from being imported.
        command = [sys.executable, "-P", "-m", self._module]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        self._resources.enter_context(self._process)
        self._resources.callback(self._process.kill)

    def _describe_crash(self, log_start: int) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        status = self._process.returncode or 0
        cause = (status < 0 and signal.strsignal(-status)) or f"status {status}"
        self._log.seek(log_start)
        lines = [line for line in self._log.read().decode(errors="replace").splitlines() if line.strip()]
        last_words = [line[:_MAX_MESSAGE_LENGTH] for line in lines[-1:] if not line.startswith("INFO")]
        return ": ".join([f"{self._runtime} crashed ({cause})", *last_words])


def serve(functions: object) -> None:
    """In the child: answer calls of an object's functions until stdin is closed."""
    # Runtimes print as they go, so the responses get stdout to themselves.
    responses = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, arguments = pickle.load(sys.stdin.buffer)
        response: tuple[object, Exception | None]
        try:
            response = getattr(functions, name)(*arguments), None
        except OpscopeError as error:
            response = None, error
        except Exception as error:  # whatever a runtime raises
            message = " ".join(str(error).split()) or type(error).__name__
            response = None, RunError(message[:_MAX_MESSAGE_LENGTH])
        pickle.dump(response, responses, pickle.HIGHEST_PROTOCOL)
        responses.flush()
