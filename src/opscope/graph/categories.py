"""The kinds of operators that every format sorts its own into."""

from typing import Literal

Category = Literal[
    "layer",  # convolutions, matrix products, attention, recurrent cells, classic estimators
    "activation",
    "normalization",
    "pooling",
    "reduction",
    "math",
    "logic",
    "layout",  # the same elements, rearranged
    "indexing",
    "conversion",
    "quantization",
    "container",
    "text",
    "control",
    "random",
    "constant",
    "shape",  # reads its input's shape and not its values
    "call",
    "other",  # an operator that the format does not know
]
