"""Building, changing and saving ONNX models, without loading their large weights."""
