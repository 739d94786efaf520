"""What the parent and the child process tell each other."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from opscope.graph.model import Node
from opscope.runtime.data import Data
from opscope.runtime.inputs.generate import GenerationOptions

LINE_PREFIX = "opscope event: "
"""Sets the child's lines of JSON apart from whatever a library prints."""
NODE_NAME = re.compile(r"opscope#(\d+)")


def name_of(node: Node) -> str:
    """The node's name in the child's model. The libraries' messages then tell exactly which is meant."""
    return f"opscope#{node.id}"


class Request(NamedTuple):
    """The model to try, and its inputs."""

    model: bytes | str
    """A skeleton, or a path."""
    data_folder: str | None
    generation: GenerationOptions
    samples: Sequence[Mapping[str, Data]]
    """The user's. If there are none, some are generated."""
    custom_ops: Sequence[str]
    max_bytes: int


Kind = Literal[
    "stage",  # the child starts on "onnx", "load" or "run"
    "onnx_refuses",
    "newer_ir",
    "unsupported",  # the runtime lacks something that ONNX has
    "not_loaded",
    "not_optimized",  # it loads only with the optimizer off
    "loaded",
    "ran",
    "failed",  # and no other input would have helped
    "refused_input",  # on all that were generated
    "refused_size",  # having run at another
    "other_shape",  # than an output declares
    "nan",  # in an output, in every run
    "no_inputs",  # could be generated
    "no_memory",
]


class Event(NamedTuple):
    """Something that the child has done or found."""

    kind: Kind
    text: str = ""
    node_id: int | None = None
    sizes: str = ""
    """Of the inputs, in words."""
