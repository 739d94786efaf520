"""Telling the user's code from torch's and opscope's. torch is not imported here."""

from __future__ import annotations

import os
import sys
from functools import cache

OPSCOPE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_users_file(path: str) -> bool:
    """Whether a file is neither torch's nor opscope's, nor part of Python's import machinery."""
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    return not path.startswith((OPSCOPE_FOLDER, "<frozen", _folder_of(torch_file)))


def describe_exception(error: BaseException) -> str:
    """An exception of the user's code, with the innermost of the user's lines."""
    import traceback  # every command imports this module, and few get here

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{where}: {' '.join(str(error).split())}"


@cache
def _folder_of(file: str | None) -> str:
    return os.path.dirname(file) + os.sep if file else OPSCOPE_FOLDER
