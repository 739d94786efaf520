"""Figures and listings of a model's modules, nodes and weights."""
