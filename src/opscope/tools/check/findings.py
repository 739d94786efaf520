"""`check`: all that is wrong with a model, at once."""

from __future__ import annotations

from collections import Counter
from functools import partial

from opscope.analysis.cuts import graph_location
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.base.progress import Progress
from opscope.formats.onnx.dialect import onnx_storage
from opscope.formats.tensorrt import bindings
from opscope.graph.model import Flaw, Model, Node, Overlay
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.tensorrt.parsing import ParserOptions
from opscope.tools.check.result import Check, Finding
from opscope.tools.check.rules import find_flaws, name_flaws, order_flaws, unbounded_sizes

_UNPARSABLE = ("cycle", "undefined", "missing_data")


def check_model(model: Model, tensorrt: ParserOptions | None, progress: Progress) -> Check:
    storage = onnx_storage(model)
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
        flaws.append(Flaw("warning", "unchecked", None, message, "Leave out `ignore_external_data=True`."))
    flaws.sort(key=lambda flaw: flaw.severity != "error")
    nodes = list(
        dict.fromkeys([*(flaw.node for flaw in flaws if flaw.node), *(n for run in runs or () for n in run)])
    )
    labels = dict(zip(nodes, unique_labels(model, nodes)))
    modules = ModulePaths()
    findings = [
        Finding(
            flaw.severity,
            labels[flaw.node] if flaw.node else None,
            flaw.message,
            flaw.remedy,
            flaw.kind,
            flaw.node.op if flaw.node else None,
            graph_location(flaw.node.graph, model.graph) if flaw.node else "",
            _module=modules.if_recorded(flaw.node) if flaw.node else "",
        )
        for flaw in flaws
    ]
    listed = None if runs is None else [[labels[node] for node in run] for run in runs]
    ok = all(flaw.severity != "error" for flaw in flaws)
    target = None if tensorrt is None else "tensorrt"
    result = Check(
        model.path, ok, list(dict.fromkeys(findings)), target, version, listed, list(model.warnings)
    )
    focus = [flaw.node for flaw in flaws if flaw.node][:1]
    result._picture = PictureMaker(partial(Picture, model, _overlays(flaws), focus))
    return result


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
