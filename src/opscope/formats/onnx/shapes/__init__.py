"""Shape inference for ONNX, and the search for sizes that depend on runtime data."""
