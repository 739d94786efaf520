"""Writing output files: whole or not at all, over an existing file only on request, over an input never."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from opscope.base.errors import OpscopeError, reason

_OPEN_FILES = "/proc/self/fd"


def check_output(path: str, force: bool, inputs: Iterable[str]) -> None:
    """Call this before the work, so that a refusal comes at once."""
    if path in ("", "-"):
        raise OpscopeError(f"cannot write '{path}': name a file")
    folder = os.path.dirname(path) or "."
    if os.path.isdir(folder) and not os.access(folder, os.W_OK):
        raise OpscopeError(f"cannot write {path}: the folder is read-only")
    if not os.path.exists(path):
        if not os.path.isdir(folder):
            raise OpscopeError(f"cannot write '{path}': there is no folder {folder}")
    elif not os.path.isfile(path):
        raise OpscopeError(f"cannot write {path}: it is not a regular file")
    elif any(os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
        raise OpscopeError(f"{path} is one of the inputs, and is never overwritten")
    elif not force:
        raise OpscopeError(f"{path} exists. Replace it with `force=True`")


def check_distinct(outputs: Mapping[str, str | None]) -> None:
    """`outputs` are one command's, by their options."""
    seen: dict[str, str] = {}
    for option, path in outputs.items():
        if path is not None and (other := seen.setdefault(os.path.realpath(path), option)) != option:
            raise OpscopeError(f"{other} and {option} both name {path}, and need different files")


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the path's place only if the block ends well."""
    folder = os.path.dirname(path) or "."
    partial = os.path.join(folder, f".opscope-{os.urandom(6).hex()}.partial")
    try:
        nameless = _nameless_file(folder)
        with open(partial, "xb") if nameless is None else open(nameless, "wb") as file:
            yield file
            file.flush()
            if nameless is not None:
                os.link(f"{_OPEN_FILES}/{nameless}", partial, src_dir_fd=nameless, follow_symlinks=True)
        os.replace(partial, path)
    except OSError as error:
        raise OpscopeError(f"cannot write {path}: {reason(error)}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_together(contents: Iterable[tuple[str, Iterable[bytes | memoryview]]]) -> None:
    """All are complete before any takes its place. The first does so last."""
    with ExitStack() as files:
        for path, chunks in contents:
            file = files.enter_context(replacing(path))
            file.writelines(chunks)
            file.flush()


def _nameless_file(folder: str) -> int | None:
    """Where the system has such files, not even a kill leaves a piece of one behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
