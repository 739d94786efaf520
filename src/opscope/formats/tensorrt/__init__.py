"""TensorRT: engines with what is known of them, trtexec's JSON files, and live networks and engines."""

from opscope.formats.format import Format, ReadOption

PLUGINS = ReadOption(
    "plugins", "LIBRARY", "TensorRT plugin libraries to load", many=True, warn_if_unused=False
)
"""TensorRT's parser takes it too, so it is also of use with an ONNX model."""
LAYER_INFO = ReadOption(
    "layer_info", "FILE", "trtexec's --exportLayerInfo (default: found beside)", per_model=True
)


def _rare(name: str, metavar: str | None, many: bool = False, *aliases: str) -> ReadOption:
    return ReadOption(name, metavar, "", many, aliases, warn_if_unused=False, is_rare=True)


STRONGLY_TYPED = ReadOption(
    "strongly_typed",
    None,
    "keep the model's own types, as TensorRT 11 and RTX always do",
    warn_if_unused=False,
)
PARSER_OPTIONS = [STRONGLY_TYPED, _rare("plugin_instancenorm", None)]
"""For a network that is parsed from ONNX."""
NETWORK_EDITS = [
    _rare("layer_precisions", "NAME:TYPE", True),
    _rare("tensor_dtypes", "NAME:TYPE", True, "--tensor-datatypes"),
    _rare("all_tensor_dtypes", "TYPE", False, "--all-tensor-datatypes"),
    _rare("tensor_formats", "NAME:[FORMAT,...]", True),
    _rare("all_tensor_formats", "FORMAT", True),
    _rare("mark_debug", "TENSOR", True),
    _rare("mark_unfused_tensors_as_debug_tensors", None),
    _rare("decomposable_attentions", None),
    _rare("trt_network_postprocess_script", "SCRIPT", True, "--trt-npps"),
]
"""Polygraphy's, for any network."""

FORMAT = Format(
    titles={"tensorrt-engine": "TensorRT engine", "tensorrt-network": "TensorRT network"},
    options=[
        PLUGINS,
        LAYER_INFO,
        ReadOption("layer_times", "FILE", "trtexec's --exportProfile (default: beside it)", per_model=True),
        ReadOption("allow_host_code", None, "let a version-compatible engine run the code in it"),
        ReadOption("load_runtime", "LIBRARY", "", is_rare=True),
        *PARSER_OPTIONS,
        *NETWORK_EDITS,
    ],
    aliases=["engine"],
)
