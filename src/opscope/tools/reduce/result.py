"""The result of `reduce`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass
class Reduction(Result):
    """The smallest failing model that `reduce` found. The fields are the keys of `opscope reduce --json`.

    Attributes:
        path: The reduced model's file.
        inputs_path: The .npz file of the inputs on which it fails.
        file_size: The model's size in bytes, with any external data.
        nodes: Its nodes, by their names in the original, without Constants.
        ops: The operator of each of those nodes.
        source_node_count: The number of nodes in the original's main graph.
        runs: How many models were tested.
        interrupted: Whether Ctrl-C ended the search, so that the model may shrink further.
        failure: How the command fails on it: the exit status or signal, and a line of the output. None if
            the test was a Python function.
        warnings: What the caller should know, such as inputs whose values had to be made up.
    """

    path: str
    inputs_path: str
    file_size: int = 0
    nodes: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    source_node_count: int = 0
    runs: int = 0
    interrupted: bool = False
    failure: str | None = None
    warnings: list[str] = field(default_factory=list)
