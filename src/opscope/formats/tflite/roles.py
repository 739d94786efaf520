"""What TFLite's operators call their operands. A file, and the schema of the file, have only their order."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.graph.model import Node

_GATES = ("input", "forget", "cell", "output")
_LSTM = (
    "input",
    *(f"input_to_{gate}_weights" for gate in _GATES),
    *(f"recurrent_to_{gate}_weights" for gate in _GATES),
    *(f"cell_to_{gate}_weights" for gate in _GATES if gate != "cell"),
    *(f"{gate}_gate_bias" for gate in _GATES),
    "projection_weights",
    "projection_bias",
    "output_state",
    "cell_state",
    *(f"{gate}_layer_norm_coefficients" for gate in _GATES),
)
_BASIC_LSTM = ("input", "output_state", "weights", "bias", "cell_state")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")

_ROLES: dict[str, Sequence[str]] = {
    **dict.fromkeys(
        ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), ("input", "filter", "bias")
    ),
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV"), ("output_shape", "filter", "input", "bias")),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _LSTM),
    **dict.fromkeys(
        ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), ("input", "weights", "recurrent_weights", "bias", "state")
    ),
    **dict.fromkeys(_REDUCTIONS, ("input", "axes")),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "CUMSUM", "EXPAND_DIMS", "REVERSE_V2"), ("input", "axis")),
    **dict.fromkeys(("BROADCAST_TO", "RESHAPE"), ("input", "shape")),
    **dict.fromkeys(("GATHER", "GATHER_ND"), ("params", "indices")),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), ("input", "paddings", "constant_values")),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ("input", "size")),
    **dict.fromkeys(("SELECT", "SELECT_V2"), ("condition", "x", "y")),
    "ASSIGN_VARIABLE": ("resource", "value"),
    "BATCH_MATMUL": ("x", "y"),
    "BATCH_TO_SPACE_ND": ("input", "block_shape", "crops"),
    "DYNAMIC_UPDATE_SLICE": ("operand", "update", "start_indices"),
    "EMBEDDING_LOOKUP": ("lookup", "value"),
    "FILL": ("dims", "value"),
    "IF": ("condition",),
    "ONE_HOT": ("indices", "depth", "on_value", "off_value"),
    "PRELU": ("input", "alpha"),
    "RANGE": ("start", "limit", "delta"),
    "SCATTER_ND": ("indices", "updates", "shape"),
    "SLICE": ("input", "begin", "size"),
    "SPACE_TO_BATCH_ND": ("input", "block_shape", "paddings"),
    "SPLIT": ("axis", "input"),
    "SPLIT_V": ("input", "size_splits", "axis"),
    "STRIDED_SLICE": ("input", "begin", "end", "strides"),
    "SVDF": ("input", "feature_weights", "time_weights", "bias", "state"),
    "TILE": ("input", "multiples"),
    "TOPK_V2": ("input", "k"),
    "TRANSPOSE": ("input", "perm"),
}
"""Operators such as ADD and CONCATENATION, whose operands are all of one kind, are left out."""


def input_roles(node: Node) -> Sequence[str]:
    """The role of each operand of a built-in operator, as far as it is known."""
    if node.attributes.get("kernel_type") == "BASIC":
        return _BASIC_LSTM
    return _ROLES.get(node.op, ())[: len(node.inputs)]
