"""ONNX: binary files, the three text forms, and a ModelProto in memory."""

from opscope.formats.onnx.reader import adopt, read, sniff

__all__ = ["adopt", "read", "sniff"]
