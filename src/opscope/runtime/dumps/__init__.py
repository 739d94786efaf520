"""Tensors that were saved from a run in any runtime."""
