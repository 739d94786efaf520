"""Running ONNX models: inputs, back ends, and observing any tensor."""
