"""TVM as a back end for ONNX models."""
