"""TensorFlow: GraphDef, MetaGraph with its checkpoint, and SavedModel."""

from opscope.formats.tensorflow.reader import adopt, read, sniff

__all__ = ["adopt", "read", "sniff"]
