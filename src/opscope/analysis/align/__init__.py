"""Matching the nodes and tensors of two graphs."""
