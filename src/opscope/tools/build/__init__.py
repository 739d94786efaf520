"""`build`: build a TensorRT engine."""
