"""Saying briefly where a node comes from: its module, or the source line that it was exported from."""

from __future__ import annotations

import re
from collections.abc import Sequence

_TORCH_NN_FOLDER = re.compile(r"torch[/\\]nn[/\\]")
_LEADING_FOLDERS = re.compile(r"^.*?[/\\](?=[^/\\]+:\d+ in )")
"""All that stands before the file's name in a frame such as `src/models/bert.py:12 in forward`."""


def with_module(node: str, module: str) -> str:
    """A node's name, followed by its module if the name does not tell that, as `node_MatMul_281` does not."""
    if not module or "/" in node:
        return node
    innermost_module = module.rpartition("/")[2]
    if innermost_module in node:
        return node
    return f"{node}  in {module}"


def innermost_user_frame(frames: Sequence[str]) -> list[str]:
    """The innermost frame of the model's own code, without its folders. The list is empty if `frames` is.

    Frames in `torch.nn` are taken only if there are no others, since every Linear ends in the same line.
    """
    if not frames:
        return []
    own_frames = [frame for frame in frames if not _TORCH_NN_FOLDER.search(frame)]
    innermost = (own_frames or frames)[-1]
    return [_LEADING_FOLDERS.sub("", innermost)]
