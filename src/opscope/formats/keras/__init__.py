"""Keras: `.keras` archives and `.h5` files, as graphs of layers. No layer's code is ever run."""

from opscope.formats.format import Format

FORMAT = Format(
    titles={"keras": "Keras"},
    has_magic_bytes=True,
    conversion_advice='Convert it with: keras.saving.load_model(FILE).export("model.onnx", format="onnx")',
)
