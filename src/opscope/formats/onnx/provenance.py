"""What exporters record about where a node came from: its modules and its source lines."""

from __future__ import annotations

import re
from functools import lru_cache

from opscope.formats.onnx.schema import Proto, text
from opscope.formats.python_origins import parse_python_trace, relative_names

_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
"""What torch records for a node that one of its own passes added."""
_QUOTED_STRING = re.compile(r"""'([^']*)'|"([^"]*)\"""")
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
        return relative_names([part.partition(": ")[0] for part in parts[:-1]])
    return tuple(part for part in parts if part)


def source_lines(node: Proto) -> list[str]:
    """A NodeProto's stack trace, with frames as `file:line in function: code`, outermost first."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.stack_trace":
            return parse_python_trace(text(entry.value))
    # The TorchScript exporter writes its trace as the node's doc string, innermost first.
    frames = []
    for line in reversed(text(node.doc_string).splitlines()):
        if match := _TORCHSCRIPT_FRAME.fullmatch(line):
            frame = f"{match[1]}:{match[2]} in {match[3]}"
            if not re.search(_TORCH_INTERNALS, frame):
                frames.append(frame)
    return frames


@lru_cache(maxsize=4096)
def _parse_name_scopes(name_scopes: str) -> tuple[str, ...]:
    matches = _QUOTED_STRING.findall(name_scopes)
    return relative_names([single_quoted or double_quoted for single_quoted, double_quoted in matches])
