"""`check`: all that is wrong with a model, at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from opscope.analysis.cuts import place_of
from opscope.analysis.names import recorded_module, unique_labels
from opscope.base.progress import Progress
from opscope.formats.onnx.dialect import storage_of
from opscope.formats.tensorrt import bindings
from opscope.graph.dialect import Flaw
from opscope.graph.model import Model, Node
from opscope.graph.overlay import Overlay, Picture
from opscope.runtime.tensorrt.parsing import ParserOptions
from opscope.tools.check.rules import find_flaws, name_flaws, order_flaws, unbounded_sizes

_UNPARSABLE = ("cycle", "undefined", "missing_data")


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


@dataclass(slots=True)
class Check:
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
    _picture: Callable[[], Picture] | None = field(default=None, repr=False, compare=False)


def check_model(model: Model, tensorrt: ParserOptions | None, progress: Progress) -> Check:
    storage = storage_of(model)
    version = None if tensorrt is None else bindings.version_of(bindings.load_tensorrt())
    types = model.dialect.infer_types(model, {})
    flaws = [*order_flaws(model), *name_flaws(model), *find_flaws(model, types, progress)]
    runs = None
    if tensorrt is not None:
        from opscope.tools.check.rejections import partitions, rejections

        flaws += unbounded_sizes(model)
        if any(flaw.kind in _UNPARSABLE for flaw in flaws):
            message = "TensorRT's parser was not asked, as the model is not whole"
            flaws.append(
                Flaw("warning", "unchecked", None, message, "Check again once the errors are mended.")
            )
        else:
            flaws += rejections(model, types, tensorrt, progress)
            runs = partitions(model.graph, flaws)
    if storage.external.ignored and any(flaw.kind == "missing_data" for flaw in flaws):
        flaws = [flaw for flaw in flaws if flaw.kind != "missing_data"]
        message = "the weights in external data were not looked at"
        flaws.append(Flaw("warning", "unchecked", None, message, "Leave out --ignore-external-data."))
    flaws.sort(key=lambda flaw: flaw.severity != "error")
    nodes = list(
        dict.fromkeys([*(flaw.node for flaw in flaws if flaw.node), *(n for run in runs or () for n in run)])
    )
    labels = dict(zip(nodes, unique_labels(model, nodes)))
    findings = [
        Finding(
            flaw.severity,
            labels[flaw.node] if flaw.node else None,
            flaw.message,
            flaw.remedy,
            flaw.kind,
            flaw.node.op if flaw.node else None,
            place_of(flaw.node.graph, model.graph) if flaw.node else "",
            _module=recorded_module(flaw.node) if flaw.node else "",
        )
        for flaw in flaws
    ]
    listed = None if runs is None else [[labels[node] for node in run] for run in runs]
    ok = all(flaw.severity != "error" for flaw in flaws)
    picture = partial(Picture, model, _overlays(flaws), [flaw.node for flaw in flaws if flaw.node][:1])
    target = None if tensorrt is None else "tensorrt"
    return Check(
        model.path, ok, list(dict.fromkeys(findings)), target, version, listed, list(model.warnings), picture
    )


def _overlays(flaws: list[Flaw]) -> list[Overlay]:
    overlays = []
    for severity in ("error", "warning"):
        chosen = [(flaw.node, flaw) for flaw in flaws if flaw.node and flaw.severity == severity]
        remarks: dict[Node, str] = {}
        for node, flaw in chosen:
            remarks[node] = f"{remarks.get(node, '')} {flaw.message}. {flaw.remedy}".strip()
        counts: dict[Node, float | None] = dict(Counter(node for node, _ in chosen))
        overlays += [Overlay(f"{severity.title()}s", counts, unit="count", remarks=remarks)] * bool(counts)
    return overlays
