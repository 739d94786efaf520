"""Where a node came from in a PyTorch program, as torch records it for any export."""

from __future__ import annotations

import re

_PYTHON_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')


def parse_python_trace(trace: str) -> list[str]:
    """The frames of a traceback as Python prints it, where a frame's code is on the line after it."""
    frames: list[str] = []
    follows_frame = False
    for line in map(str.strip, trace.splitlines()):
        match = _PYTHON_FRAME.fullmatch(line)
        if match:
            frames.append(f"{match[1]}:{match[2]} in {match[3]}")
        elif follows_frame and line:
            frames[-1] += f": {line}"
        follows_frame = match is not None
    return frames


def relative_names(qualified_names: list[str]) -> tuple[str, ...]:
    """Name each module relative to its parent: `encoder`, `encoder.layer.0` gives `encoder`, `layer.0`."""
    path = []
    parent = ""
    for name in qualified_names:
        if name and name != parent:
            path.append(name.removeprefix(f"{parent}."))
            parent = name
    return tuple(path)
