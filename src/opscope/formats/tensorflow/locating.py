"""Finding the graph's file from a SavedModel's folder, or from a checkpoint's folder or prefix."""

from __future__ import annotations

import os
import re


def find_graph_file(path: str) -> str | None:
    """The graph's file, or the index of a checkpoint that has no graph. None for any other kind of path."""
    if os.path.isdir(path):
        return _find_in_folder(path)
    # `model.index` and `model.data-00000-of-00001` both stand for the checkpoint `model`.
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", path)
    is_other_file = prefix == path and os.path.exists(path)
    if is_other_file or not os.path.isfile(f"{prefix}.index"):
        return None
    if not os.path.isfile(f"{prefix}.meta"):
        return f"{prefix}.index"
    return f"{prefix}.meta"


def _find_in_folder(folder: str) -> str | None:
    """A SavedModel's file, else that of the latest checkpoint, or of the folder's only one."""
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    candidates = ["saved_model.pb", "saved_model.pbtxt"]
    latest = _latest_checkpoint(folder)
    for suffix in (".meta", ".index"):
        if latest:
            candidates.append(latest + suffix)
        files = [name for name in names if name.endswith(suffix)]
        if len(files) == 1:
            candidates += files
    for name in candidates:
        if name in names:
            return os.path.join(folder, name)
    return None


def _latest_checkpoint(folder: str) -> str | None:
    """The prefix that the folder's `checkpoint` file points to."""
    try:
        with open(os.path.join(folder, "checkpoint"), encoding="utf-8", errors="replace") as file:
            text = file.read(8192)
    except OSError:
        return None
    # Only the last part of the path is taken, as its folder is often on another machine.
    match = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.*)"', text, re.MULTILINE)
    if match is None:
        return None
    return match[1]
