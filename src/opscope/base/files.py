"""Writing output files safely.

A file is written whole or not at all. An existing file is replaced only on request, and an input never.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from opscope.base.errors import OpscopeError, reason

_DESCRIPTOR_FOLDER = "/proc/self/fd"


def check_output(path: str, force: bool, inputs: Iterable[str]) -> None:
    """Raise an error unless the path may be written. Call it before the work, so that it fails early."""
    if path in ("", "-"):
        raise OpscopeError(f"cannot write '{path}': name a file")
    folder = os.path.dirname(path) or "."
    if os.path.isdir(folder) and not os.access(folder, os.W_OK):
        raise OpscopeError(f"cannot write {path}: the folder is read-only")
    if not os.path.exists(path):
        if not os.path.isdir(folder):
            raise OpscopeError(f"cannot write '{path}': there is no folder {folder}")
        return
    if not os.path.isfile(path):
        raise OpscopeError(f"cannot write {path}: it is not a regular file")
    if any(os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
        raise OpscopeError(f"{path} is one of the inputs, and is never overwritten")
    if not force:
        raise OpscopeError(f"{path} exists. Replace it with `force=True`")


def check_model_output(path: str, force: bool, inputs: Collection[str]) -> None:
    """Like `check_output`, for an ONNX model that may come to have its weights in `PATH.data`."""
    check_output(path, force, inputs)
    check_output(f"{path}.data", force, inputs)


def check_distinct(outputs: Mapping[str, str | None]) -> None:
    """Raise an error if two options of a command name the same file. `outputs` has each option's path."""
    option_by_file: dict[str, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        first_option = option_by_file.setdefault(os.path.realpath(path), option)
        if first_option != option:
            raise OpscopeError(f"{first_option} and {option} both name {path}, and need different files")


@contextmanager
def atomic_write(path: str) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` only if the block ends without an error."""
    folder = os.path.dirname(path) or "."
    temporary = os.path.join(folder, f".opscope-{os.urandom(6).hex()}.partial")
    try:
        descriptor = _open_unnamed_file(folder)
        with open(temporary, "xb") if descriptor is None else open(descriptor, "wb") as file:
            yield file
            file.flush()
            if descriptor is not None:
                # A link cannot replace a file, so the unnamed file gets the temporary name first.
                unnamed = f"{_DESCRIPTOR_FOLDER}/{descriptor}"
                os.link(unnamed, temporary, src_dir_fd=descriptor, follow_symlinks=True)
        os.replace(temporary, path)
    except OSError as error:
        raise OpscopeError(f"cannot write {path}: {reason(error)}") from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write_together(contents: Iterable[tuple[str, Iterable[bytes | memoryview]]]) -> None:
    """Write several files, each given as a path and its chunks.

    All are complete before any replaces its path. The first file is the last to appear.
    """
    with ExitStack() as files:
        for path, chunks in contents:
            file = files.enter_context(atomic_write(path))
            file.writelines(chunks)
            file.flush()


def _open_unnamed_file(folder: str) -> int | None:
    """Open a file that has no name yet, and return its descriptor. None if the system has no such files.

    Not even a killed process leaves a piece of such a file behind.
    """
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTOR_FOLDER):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
