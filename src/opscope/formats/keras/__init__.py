"""Keras: `.keras` archives and `.h5` files, as graphs of layers. No layer's code is ever run."""

from __future__ import annotations

import os

from opscope.formats.format import Format

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
"""The files in an archive, and in an unzipped one."""


def find_config(path: str) -> str | None:
    """The configuration in an unzipped archive's folder. None for any other path."""
    if all(os.path.isfile(os.path.join(path, name)) for name in (CONFIG, METADATA)):
        return os.path.join(path, CONFIG)
    return None


FORMAT = Format(
    titles={"keras": "Keras"},
    has_magic_bytes=True,
    locate=find_config,
    conversion_advice='Convert it with: keras.saving.load_model(FILE).export("model.onnx", format="onnx")',
)
