"""Writing ONNX: the model for a cut, its boundary types, and saving it."""
