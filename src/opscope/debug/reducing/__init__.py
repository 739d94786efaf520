"""Shrinking a model while something keeps failing on it."""
