"""`run` and `Session`: compute any of a model's tensors."""
