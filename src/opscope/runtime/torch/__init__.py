"""PyTorch tensors as inputs and outputs."""
