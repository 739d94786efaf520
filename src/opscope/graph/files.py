"""Writing output files: whole or not at all, over an existing file only on request, over an input never."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from opscope.graph.errors import OpscopeError, reason


def check_output(path: str, force: bool, inputs: Iterable[str]) -> None:
    """Call this before the work, so that a refusal comes at once."""
    if not os.path.exists(path):
        folder = os.path.dirname(path) or "."
        if not path or not os.path.isdir(folder):
            raise OpscopeError(f"cannot write '{path}': there is no folder {folder}")
    elif not os.path.isfile(path):
        raise OpscopeError(f"cannot write {path}: it is not a regular file")
    elif any(os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
        raise OpscopeError(f"{path} is one of the inputs, and is never overwritten")
    elif not force:
        raise OpscopeError(f"{path} exists. Replace it with --force")


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the path's place only if the block ends well."""
    partial = os.path.join(os.path.dirname(path), f".opscope-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, path)
    except OSError as error:
        raise OpscopeError(f"cannot write {path}: {reason(error)}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)
