"""ONNX tensors as weights that are read on demand."""
