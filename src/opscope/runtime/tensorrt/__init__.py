"""Parsing ONNX models with TensorRT, optimization profiles, and building engines."""
