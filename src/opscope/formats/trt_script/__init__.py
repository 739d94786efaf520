"""A Python script that builds a TensorRT network. It is executed, so the user has to name this type."""

from opscope.formats.format import Format
from opscope.formats.tensorrt import PLUGINS

MODEL_TYPE = "trt-network-script"
FORMAT = Format(titles={"tensorrt-network": "TensorRT network"}, options=[PLUGINS])
