"""What exporters record about where a node came from: its modules and its source lines."""

from __future__ import annotations

import re
from functools import lru_cache

from opscope.formats.onnx.schema import Proto, text

_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
"""What torch records for a node that one of its own passes added."""
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_TRACED_FRAME = re.compile(r"(.+)\((\d+)\): (.+)")


def module_path(node: Proto) -> tuple[str, ...] | None:
    namespace = None
    for entry in node.metadata_props:
        key = entry.key
        if key == "pkg.torch.onnx.name_scopes":
            # "['', 'encoder', 'encoder.layer.0', 'add_7']": the last is the node itself.
            listed = text(entry.value)
            return None if _NO_MODULE in listed else _from_name_scopes(listed.rpartition(",")[0])
        if key == "namespace":
            namespace = entry
    if namespace is None:
        return None
    # "encoder: Encoder/encoder.layer.0: Layer/add_7: aten.add.Tensor", or a plain "encoder/layer.0".
    parts = text(namespace.value).split("/")
    if ": " in parts[-1]:
        return _relative([part.partition(": ")[0] for part in parts[:-1]])
    return tuple(part for part in parts if part)


def source_lines(node: Proto) -> list[str]:
    """Frames as `file:line in function: code`, outermost first."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.stack_trace":
            return _python_frames(text(entry.value))
    # The TorchScript exporter writes its trace as the node's doc string, innermost first.
    frames = [_TRACED_FRAME.fullmatch(line) for line in text(node.doc_string).splitlines()]
    traced = [f"{frame[1]}:{frame[2]} in {frame[3]}" for frame in reversed(frames) if frame]
    return [
        line for line in traced if not re.search(r"torch[/\\](nn[/\\]modules[/\\]module|jit|onnx)\b", line)
    ]


def _python_frames(trace: str) -> list[str]:
    frames: list[str] = []
    wants_code = False
    for line in map(str.strip, trace.splitlines()):
        if frame := _FRAME.fullmatch(line):
            frames.append(f"{frame[1]}:{frame[2]} in {frame[3]}")
        elif wants_code and line:
            frames[-1] += f": {line}"
        wants_code = frame is not None
    return frames


@lru_cache(maxsize=4096)
def _from_name_scopes(listed: str) -> tuple[str, ...]:
    return _relative([single or double for single, double in _QUOTED.findall(listed)])


def _relative(qualified: list[str]) -> tuple[str, ...]:
    """`encoder`, `encoder.layer.0` becomes `encoder`, `layer.0`."""
    path = []
    parent = ""
    for name in qualified:
        if name and name != parent:
            path.append(name.removeprefix(f"{parent}."))
            parent = name
    return tuple(path)
