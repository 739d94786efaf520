"""Where a model's time goes: kernels are measured or read, and traced back to the original nodes."""
