"""The one file that a SavedModel's folder or a checkpoint's folder or prefix stands for."""

from __future__ import annotations

import os
import re

from opscope.base.errors import OpscopeError


def main_file(path: str) -> str:
    """The path itself if it is none of those."""
    if not os.path.isdir(path):
        prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", path)
        is_checkpoint = os.path.isfile(f"{prefix}.index") and (prefix != path or not os.path.exists(path))
        if is_checkpoint and not os.path.isfile(f"{prefix}.meta"):
            raise OpscopeError(
                f"the checkpoint {prefix} has no .meta file, so it holds variables but no graph"
            )
        return f"{prefix}.meta" if is_checkpoint else path
    try:
        names = os.listdir(path)
    except OSError:
        return path
    metas = sorted(name for name in names if name.endswith(".meta"))
    choices = ["saved_model.pb", "saved_model.pbtxt", _latest(path), *metas[: len(metas) == 1]]
    return next((os.path.join(path, name) for name in choices if name in names), path)


def _latest(folder: str) -> str:
    """Only the name counts, as the stated folder is often that of another machine."""
    try:
        with open(os.path.join(folder, "checkpoint"), encoding="utf-8", errors="replace") as file:
            stated = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.*)"', file.read(8192), re.MULTILINE)
    except OSError:
        return ""
    return f"{stated[1]}.meta" if stated else ""
