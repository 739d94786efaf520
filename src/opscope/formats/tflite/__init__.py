"""TensorFlow Lite, or LiteRT: one FlatBuffer."""

from opscope.formats.format import SIGNATURE, Format

FORMAT = Format(
    titles={"tflite": "TensorFlow Lite"},
    options=[SIGNATURE],
    has_magic_bytes=True,
    conversion_advice="Convert it with: python -m tf2onnx.convert --tflite FILE --output model.onnx",
    aliases=["litert"],
)
