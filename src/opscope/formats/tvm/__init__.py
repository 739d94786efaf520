"""TVM: Relay and Relax as text and as JSON, the graph executor's JSON, parameters, and live modules."""

from opscope.formats.tvm.reader import adopt, read, sniff

__all__ = ["adopt", "read", "sniff"]
