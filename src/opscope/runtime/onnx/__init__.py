"""Running ONNX models and their parts, with any back end."""
