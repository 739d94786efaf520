"""The result of saving what `extract` selected."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.analysis.summary.listing import TensorInfo
from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class BoundaryTensor(TensorInfo):
    """An input or output of an extracted model.

    Attributes:
        name: Its name in the extracted model.
        dtype: The element type; for a sequence, map or optional, the whole type. None where unknown.
        shape: For each axis a size, a symbol or None. None where even the rank is unknown.
        type_from: Where the type came from: `given` by the caller, the `file`, shape `inference`, or a
            `run` of the model. It is `unknown` if the type is incomplete.
    """

    type_from: str


@dataclass(frozen=True)
class Extraction(Result):
    """What `Slice.save` has written. The fields are the keys of `opscope extract --json`.

    Attributes:
        path: The extracted model's file.
        file_size: Its size in bytes.
        data_path: The file of its external data. None if the weights are in the model's file.
        data_size: The size of that file in bytes, or 0.
        node_count: The number of nodes in its main graph.
        source_node_count: The number of nodes in the original's main graph, and in any nested graph that
            the slice was cut from.
        inputs: Its inputs.
        outputs: Its outputs.
        extra_inputs: The names of those inputs that it needs besides the cut points that were given.
        warnings: What the caller should know, such as a type that could not be found.
    """

    path: str
    file_size: int
    data_path: str | None
    data_size: int
    node_count: int
    source_node_count: int
    inputs: list[BoundaryTensor]
    outputs: list[BoundaryTensor]
    extra_inputs: list[str]
    warnings: list[str]
