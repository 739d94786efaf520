"""TensorRT: engines with what is known of them, trtexec's JSON files, and live networks and engines."""

from opscope.formats.format import Format, ReadOption

PLUGINS = ReadOption(
    "plugins", "LIBRARY", "TensorRT plugin libraries to load", many=True, warn_if_unused=False
)
"""TensorRT's parser takes it too, so it is also of use with an ONNX model."""
LAYER_INFO = ReadOption(
    "layer_info", "FILE", "trtexec's --exportLayerInfo (default: found beside)", per_model=True
)

FORMAT = Format(
    titles={"tensorrt-engine": "TensorRT engine", "tensorrt-network": "TensorRT network"},
    options=[
        PLUGINS,
        LAYER_INFO,
        ReadOption("layer_times", "FILE", "trtexec's --exportProfile (default: beside it)", per_model=True),
    ],
)
