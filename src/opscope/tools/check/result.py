"""The result of `check`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that is wrong with a model, with where it is and what to do about it.

    Attributes:
        severity: `error` or `warning`.
        node: The node's name. If it has none, or shares it, its operator and number: `Conv#12`. None if the
            finding is about the model, an input or an unused weight.
        message: What is wrong.
        remedy: How to mend it.
        kind: A fixed word to filter by, such as `shape_conflict`, `dead_node` or `rejected`.
        op: The node's operator. None if there is no node.
        graph: The nested graph or function that the node is in. Empty for the main graph.
        command: The `opscope edit` command that carries out the remedy. None if there is none.
    """

    severity: str
    node: str | None
    message: str
    remedy: str
    kind: str
    op: str | None
    graph: str
    command: str | None = None
    _module: str = field(default="", kw_only=True, repr=False, compare=False)


@dataclass
class Check(Result):
    """What is wrong with a model, as `check` returns it. The fields are the keys of `opscope check --json`.

    Attributes:
        path: The model's path. None for a model in memory.
        ok: Whether no finding is an error. There may still be warnings among them, unless `strict` is set.
        findings: All that was found, errors first.
        target: `"tensorrt"` if the model was checked for it, and else None.
        tensorrt: The edition and version of TensorRT that was asked. None without that target.
        partitions: The names in each run of nodes that the target supports. None without a target, or if the
            model is too broken to be given to its parser.
        warnings: Problems in reading the file, as in every result. The findings tell the same.
        tried: A few words on each trial that the model has passed, such as a run at some sizes.
        not_tried: Why the model was not loaded and run. None if it was.
    """

    path: str | None
    ok: bool
    findings: list[Finding]
    target: str | None
    tensorrt: str | None
    partitions: list[list[str]] | None
    warnings: list[str]
    tried: list[str] = field(default_factory=list)
    not_tried: str | None = None
