"""TensorRT: engines with what is known of them, trtexec's JSON files, and live networks and engines."""

from opscope.formats.tensorrt.reader import adopt, read, sniff

__all__ = ["adopt", "read", "sniff"]
