"""The result of `check`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class Finding:
    severity: str
    """`error` or `warning`."""
    node: str | None
    """None if it is about the model, an input or an unused weight."""
    message: str
    remedy: str
    kind: str
    op: str | None
    graph: str
    """Where the node is nested; empty for the main graph."""
    _module: str = field(default="", kw_only=True, repr=False, compare=False)


@dataclass
class Check(Result):
    """The fields are the keys of `opscope check --json`."""

    path: str | None
    ok: bool
    """Whether no finding is an error."""
    findings: list[Finding]
    """Errors first."""
    target: str | None
    tensorrt: str | None
    """The edition and version that was asked."""
    partitions: list[list[str]] | None
    """The runs of nodes that the target supports."""
    warnings: list[str]
    """From reading the file, as in every result. The findings tell the same."""
