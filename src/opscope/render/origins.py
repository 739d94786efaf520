"""Saying briefly where a node comes from."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LAYER_LIBRARY = re.compile(r"torch[/\\]nn[/\\]")
_FOLDERS = re.compile(r"^.*?[/\\](?=[^/\\]+:\d+ in )")


def with_module(node: str, module: str) -> str:
    """Adds the module to a name such as `node_MatMul_281`, which does not tell it."""
    is_mute = module and "/" not in node and module.rpartition("/")[2] not in node
    return f"{node}  in {module}" if is_mute else node


def telling_line(frames: Sequence[str]) -> list[str]:
    """The innermost frame of the model's own code, if any: every Linear ends in the same line of torch."""
    own = [frame for frame in frames if not _LAYER_LIBRARY.search(frame)] or frames
    return [_FOLDERS.sub("", frame) for frame in own[-1:]]
