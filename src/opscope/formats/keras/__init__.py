"""Keras: `.keras` archives and `.h5` files, as graphs of layers. No layer's code is ever run."""

from opscope.formats.keras.reader import adopt, read, sniff

__all__ = ["adopt", "read", "sniff"]
