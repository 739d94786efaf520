"""Making sides of what is not an ONNX model: PyTorch modules and saved tensors."""
