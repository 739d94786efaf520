"""safetensors: one file of weights, or shards with their index."""

from __future__ import annotations

import os

from opscope.formats.format import Format


def find_main_file(path: str) -> str | None:
    """The index in a folder, or else its only file of weights. A folder with an ONNX model is not taken."""
    try:
        names = sorted(os.listdir(path))
    except (OSError, ValueError):
        return None
    for suffix in (".safetensors.index.json", ".safetensors"):
        found = [name for name in names if name.endswith(suffix)]
        if len(found) == 1 and not any(name.endswith(".onnx") for name in names):
            return os.path.join(path, found[0])
    return None


FORMAT = Format(
    titles={"safetensors": "safetensors"},
    has_magic_bytes=True,
    locate=find_main_file,
    conversion_advice="It has no graph to run. `opscope diff` compares its weights with another file's",
)
