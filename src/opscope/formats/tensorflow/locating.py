"""The one file that a SavedModel's folder or a checkpoint's folder or prefix stands for."""

from __future__ import annotations

import os
import re

from opscope.base.errors import OpscopeError


def main_file(path: str) -> str | None:
    """The file with the graph. None if the path is neither a SavedModel nor a checkpoint."""
    if os.path.isdir(path):
        return _in_folder(path)
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", path)
    is_other_file = prefix == path and os.path.exists(path)
    if is_other_file or not os.path.isfile(f"{prefix}.index"):
        return None
    if not os.path.isfile(f"{prefix}.meta"):
        raise OpscopeError(f"the checkpoint {prefix} has no .meta file, so it holds variables but no graph")
    return f"{prefix}.meta"


def _in_folder(folder: str) -> str | None:
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    choices = ["saved_model.pb", "saved_model.pbtxt", _latest(folder)]
    metas = [name for name in names if name.endswith(".meta")]
    if len(metas) == 1:
        choices += metas
    return next((os.path.join(folder, name) for name in choices if name in names), None)


def _latest(folder: str) -> str:
    """Only the name counts, as the stated folder is often that of another machine."""
    try:
        with open(os.path.join(folder, "checkpoint"), encoding="utf-8", errors="replace") as file:
            stated = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.*)"', file.read(8192), re.MULTILINE)
    except OSError:
        return ""
    return f"{stated[1]}.meta" if stated else ""
