"""What exporters record about where a node came from: its modules and its source lines."""

from __future__ import annotations

import re
from functools import lru_cache

from opscope.formats.onnx.schema import Proto, text

_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
"""What torch records for a node that one of its own passes added."""
_QUOTED_STRING = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PYTHON_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_TORCHSCRIPT_FRAME = re.compile(r"(.+)\((\d+)\): (.+)")
"""`model.py(12): forward`"""
_TORCH_INTERNALS = r"torch[/\\](nn[/\\]modules[/\\]module|jit|onnx)\b"
"""The files of torch's own call and export machinery, whose frames say nothing about the model."""


def module_path(node: Proto) -> tuple[str, ...] | None:
    """The modules that a NodeProto's metadata puts it in, outermost first. None if it records none."""
    namespace = None
    for entry in node.metadata_props:
        key = entry.key
        if key == "pkg.torch.onnx.name_scopes":
            # "['', 'encoder', 'encoder.layer.0', 'add_7']": the last is the node itself.
            name_scopes = text(entry.value)
            if _NO_MODULE in name_scopes:
                return None
            return _parse_name_scopes(name_scopes.rpartition(",")[0])
        if key == "namespace":
            namespace = entry
    if namespace is None:
        return None
    # "encoder: Encoder/encoder.layer.0: Layer/add_7: aten.add.Tensor", or a plain "encoder/layer.0".
    parts = text(namespace.value).split("/")
    if ": " in parts[-1]:
        return _relative_names([part.partition(": ")[0] for part in parts[:-1]])
    return tuple(part for part in parts if part)


def source_lines(node: Proto) -> list[str]:
    """A NodeProto's stack trace, with frames as `file:line in function: code`, outermost first."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.stack_trace":
            return _parse_python_trace(text(entry.value))
    # The TorchScript exporter writes its trace as the node's doc string, innermost first.
    frames = []
    for line in reversed(text(node.doc_string).splitlines()):
        if match := _TORCHSCRIPT_FRAME.fullmatch(line):
            frame = f"{match[1]}:{match[2]} in {match[3]}"
            if not re.search(_TORCH_INTERNALS, frame):
                frames.append(frame)
    return frames


def _parse_python_trace(trace: str) -> list[str]:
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


@lru_cache(maxsize=4096)
def _parse_name_scopes(name_scopes: str) -> tuple[str, ...]:
    matches = _QUOTED_STRING.findall(name_scopes)
    return _relative_names([single_quoted or double_quoted for single_quoted, double_quoted in matches])


def _relative_names(qualified_names: list[str]) -> tuple[str, ...]:
    """Name each module relative to its parent: `encoder`, `encoder.layer.0` gives `encoder`, `layer.0`."""
    path = []
    parent = ""
    for name in qualified_names:
        if name and name != parent:
            path.append(name.removeprefix(f"{parent}."))
            parent = name
    return tuple(path)
