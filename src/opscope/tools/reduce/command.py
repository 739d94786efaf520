"""A command as a predicate: does it fail on this model as it did on the whole?"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from opscope.base.errors import OpscopeError, reason
from opscope.tools.reduce.search import inputs_path

_MOST_OUTPUT = 32 << 20


class Command:
    def __init__(self, words: Sequence[str], fail_regex: str | None, timeout: float) -> None:
        if not any("{}" in word for word in words):
            raise OpscopeError("the command needs {} where the model goes: -- trtexec --onnx={}")
        if not 0 < timeout < 1e9:
            raise OpscopeError(f"the timeout must be a positive number of seconds below 1e9, not {timeout:g}")
        try:
            self._pattern = None if fail_regex is None else re.compile(fail_regex, re.MULTILINE)
        except re.error as error:
            raise OpscopeError(f"'{fail_regex}' is not a regular expression: {error}") from None
        self._words, self._timeout = words, timeout
        self._first: str | None = None
        self.last_failure = ""

    def __call__(self, path: str, _samples: object) -> bool:
        places = {"{}": path, "{inputs}": inputs_path(path)}
        ending, output = self._run(
            [re.sub(r"\{(inputs)?\}", lambda found: places[found[0]], w) for w in self._words]
        )
        self._first = self._first or ending
        if self._pattern is None:
            line, fails = output.strip().rpartition("\n")[2], ending == self._first != "exit status 0"
        else:
            found = self._pattern.search(output)
            line = output[output.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0] if found else ""
            fails = found is not None
        if fails:
            self.last_failure = ": ".join(filter(None, (ending, line.strip()[:300])))
        return fails

    def why_not(self) -> str:
        missing = f", and does not print '{self._pattern.pattern}'" if self._pattern else ""
        return f": the command ends with {self._first}{missing}"

    def _run(self, words: list[str]) -> tuple[str, str]:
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
                ending = _describe(child.wait(self._timeout))
            except subprocess.TimeoutExpired:
                ending = f"no end within {self._timeout:g} s"
            finally:
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
                child.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
            return ending, output.read().decode(errors="replace").replace("\r\n", "\n")


def _describe(status: int) -> str:
    with suppress(ValueError):
        if status < 0:
            return f"signal {signal.Signals(-status).name}"
    return f"exit status {status}"
