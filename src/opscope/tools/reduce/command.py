"""A user's command as the test of whether a model fails."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from opscope.base.errors import OpscopeError, reason
from opscope.tools.reduce.method import inputs_path

_MAX_OUTPUT_BYTES = 32 << 20
"""How much of the end of the command's output is searched."""
_MAX_LINE_LENGTH = 300
_SUCCESS = "exit status 0"


class Command:
    """A predicate for `reduce` that runs a command on the model.

    With `fail_regex`, a model fails if the command's output matches that. Otherwise it fails if the command
    does not succeed, and ends as it did on the first model, which is the whole one.

    Args:
        words: The program and its arguments. `{}` stands for the model's file, `{inputs}` for its inputs'.
        fail_regex: What the command prints when it fails.
        timeout: The seconds after which the command is killed.
    """

    def __init__(self, words: Sequence[str], fail_regex: str | None, timeout: float) -> None:
        if not any("{}" in word for word in words):
            raise OpscopeError("the command needs {} where the model goes: -- trtexec --onnx={}")
        if not 0 < timeout < 1e9:
            raise OpscopeError(f"the timeout must be a positive number of seconds below 1e9, not {timeout:g}")
        self._pattern: re.Pattern[str] | None = None
        if fail_regex is not None:
            try:
                self._pattern = re.compile(fail_regex, re.MULTILINE)
            except re.error as error:
                raise OpscopeError(f"'{fail_regex}' is not a regular expression: {error}") from None
        self._words = words
        self._timeout = timeout
        self._first_outcome: str | None = None
        self.last_failure = ""
        """How the command ended the last time that it failed, with a line of its output."""

    def __call__(self, path: str, _samples: object) -> bool:
        """Whether the model in this file fails."""
        outcome, output = self._run(self._fill_placeholders(path))
        if self._first_outcome is None:
            self._first_outcome = outcome
        line = self._find_failure_line(outcome, output)
        if line is None:
            return False
        self.last_failure = outcome
        if line.strip():
            self.last_failure += f": {line.strip()[:_MAX_LINE_LENGTH]}"
        return True

    def explain_pass(self) -> str:
        """Why the first model did not count as failing, as the end of an error message."""
        explanation = f": the command ends with {self._first_outcome}"
        if self._pattern:
            explanation += f", and does not print '{self._pattern.pattern}'"
        return explanation

    def _fill_placeholders(self, path: str) -> list[str]:
        paths = {"{}": path, "{inputs}": inputs_path(path)}
        return [re.sub(r"\{(inputs)?\}", lambda match: paths[match[0]], word) for word in self._words]

    def _find_failure_line(self, outcome: str, output: str) -> str | None:
        """The line of output that matches the pattern, or without one the last. None if it did not fail."""
        if self._pattern is None:
            if outcome == _SUCCESS or outcome != self._first_outcome:
                return None
            return output.strip().rpartition("\n")[2]
        match = self._pattern.search(output)
        if match is None:
            return None
        line_start = output.rfind("\n", 0, match.start()) + 1
        return output[line_start:].partition("\n")[0]

    def _run(self, words: list[str]) -> tuple[str, str]:
        """Run the command. Returns how it ended, in words, and its stdout and stderr together."""
        with tempfile.TemporaryFile() as output:
            try:
                # In a group of its own, so that Ctrl-C does not pass for a failure and a timeout ends it all.
                child = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
            except (OSError, ValueError) as error:
                raise OpscopeError(
                    f"cannot start {words[0]}: {reason(error)}. It runs without a shell"
                ) from None
            try:
                outcome = _describe_status(child.wait(self._timeout))
            except subprocess.TimeoutExpired:
                outcome = f"no end within {self._timeout:g} s"
            finally:
                _kill_process_group(child)
            size = output.seek(0, os.SEEK_END)
            output.seek(max(0, size - _MAX_OUTPUT_BYTES))
            return outcome, output.read().decode(errors="replace").replace("\r\n", "\n")


def _kill_process_group(child: subprocess.Popen[bytes]) -> None:
    """Kill the child if it still runs, and where the system has process groups, all that it started."""
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(child.pid, signal.SIGKILL)
        else:
            child.kill()
    child.wait()


def _describe_status(status: int) -> str:
    """A process's return code in words: `exit status 1`, `signal SIGSEGV`."""
    if status < 0:
        with suppress(ValueError):  # not every signal has a name
            return f"signal {signal.Signals(-status).name}"
    return f"exit status {status}"
