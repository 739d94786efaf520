"""Temporary folders that are removed however the process ends.

A handler for SIGTERM would not do: Python runs it only once a runtime returns, which can take minutes.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache

_REMOVER = """
import sys
paths = sys.stdin.buffer.read().split(b"\\0")[:-1]
import shutil
for path in paths:
    shutil.rmtree(path, ignore_errors=True)
"""


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder, to be used as any `TemporaryDirectory`."""
    folder = tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True)
    with suppress(OSError):  # then it is still removed at a normal end
        os.write(_pipe_to_remover(), os.fsencode(os.path.abspath(folder.name)) + b"\0")
    return folder


@cache
def _pipe_to_remover() -> int:
    """Start the process that removes the folders when this pipe closes, as it does when ours dies."""
    reading, writing = os.pipe()
    remover = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _REMOVER],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that a signal to our group spares it
    )
    os.close(reading)
    remover.returncode = 0  # nobody waits for it, and Python is not to warn of that
    return writing
