"""From a model to a `Check`: all that is wrong with it, at once. The steps are:

1. Infer the types of the model's values.
2. Collect flaws: by the rules for any graph (`rules.py`), and by ONNX's own, which its dialect knows.
3. Unless those stop it, load and run the model (`trial/`). A child process starts on that during step 1.
4. If TensorRT is the target, add unbounded sizes and every node that its parser rejects (`rejections.py`).
   On request, build it (`building.py`).
5. Turn each `Flaw`, which refers to a node of the model, into a `Finding`, which is plain data.

`text.py` words the result.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import NamedTuple

from opscope.analysis.cuts import graph_location
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.base.progress import Progress
from opscope.formats.onnx.dialect import require_onnx
from opscope.formats.tensorrt import bindings
from opscope.graph.calls import PAST_THE_LIMIT, Expansions, require_bounded_calls
from opscope.graph.model import Flaw, Model, Node, Overlay, Types
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.tensorrt.parsing import ParserOptions
from opscope.tools.check import rules
from opscope.tools.check.result import Check, Finding
from opscope.tools.check.trial.parent import Child, Trial, running_trial, waiting_child

_UNPARSABLE_KINDS = ("cycle", "undefined", "missing_data", "recursion")
"""With a flaw of one of these kinds, the model cannot be given to TensorRT's parser."""
_UNRUNNABLE_KINDS = (*_UNPARSABLE_KINDS, "invalid", "shape_conflict")
_MENDED_IN_A_COPY = ("unsorted", "duplicate_name", "shadowed_name", "not_standard", "newer_ir")
"""The trial is of a copy without these flaws, so as to find those behind them."""
_MARKS = {"error": "‼ error", "warning": "! warning"}


class CheckOptions(NamedTuple):
    """What `check` is asked to do, besides applying its rules."""

    run: bool
    inputs: InputSource
    custom_ops: Sequence[str]
    parser: ParserOptions | None
    """None unless TensorRT is the target."""
    build: bool
    strict: bool


def check_model(model: Model, options: CheckOptions, progress: Progress) -> Check:
    """Find all that is wrong with an ONNX model."""
    with waiting_child() if options.run else nullcontext() as child:
        return _check(model, options, child, progress)


def _check(model: Model, options: CheckOptions, child: Child | None, progress: Progress) -> Check:
    parser_options = options.parser
    # A model of another format, or a missing TensorRT, is an error before any work is done.
    storage = require_onnx(model)
    target = tensorrt_version = None
    if parser_options is not None:
        require_bounded_calls(model)
        target = "tensorrt"
        tensorrt_version = bindings.version_of(bindings.load_tensorrt())

    structure = [*rules.order_flaws(model), *rules.name_flaws(model), *rules.recursive_calls(model)]
    usage = [*rules.usage_flaws(model), *rules.nan_attributes(model)]
    weights = list(rules.weight_flaws(model, progress))
    tried: list[str] = []
    with ExitStack() as stack:
        wait_for_trial = None
        if child is not None and _reason_not_to_try(model, [*structure, *usage, *weights]) is None:
            wait_for_trial = stack.enter_context(
                running_trial(child, model, options.inputs, options.custom_ops)
            )
        types = model.dialect.infer_types(model, {})  # while the child works, as both are slow
        flaws = [
            *structure,
            *model.dialect.flaws(model, types),
            *usage,
            *rules.shape_conflicts(types),
            *weights,
        ]
        not_tried = "that was left out" if child is None else _reason_not_to_try(model, flaws)
        if wait_for_trial is not None and not_tried is None:
            progress("Loading and running it", 0, 1)
            flaws, tried = _with_trial(flaws, wait_for_trial())
    if not_tried == PAST_THE_LIMIT:
        flaws.append(
            _unchecked("it is too large to be tried", remedy="Look for functions that call others twice.")
        )

    partitions = None
    if parser_options is not None:
        flaws += rules.unbounded_sizes(model)
        if any(flaw.kind in _UNPARSABLE_KINDS for flaw in flaws):
            message = "TensorRT's parser was not asked, as the model is not whole"
            flaws.append(_unchecked(message, remedy="Check again once the errors are mended."))
        else:
            rejections, partitions = _ask_tensorrt(model, types, parser_options, progress)
            flaws += rejections
            if options.build and not rejections:
                from opscope.tools.check.building import build_flaws

                failures = build_flaws(model, types, parser_options, options.inputs, progress)
                flaws += failures
                if not failures:
                    tried.append("TensorRT builds it")

    if storage.external.ignored:
        flaws = _excuse_missing_data(flaws)
    flaws.sort(key=lambda flaw: flaw.severity != "error")

    result = Check(
        path=model.path,
        ok=not any(flaw.severity == "error" or options.strict for flaw in flaws),
        findings=_to_findings(model, flaws),
        target=target,
        tensorrt=tensorrt_version,
        partitions=partitions,
        warnings=list(model.warnings),
        tried=tried,
        not_tried=not_tried,
    )
    flawed_nodes = [flaw.node for flaw in flaws if flaw.node]
    overlays = [_make_overlay(flaws)] if flaws else []
    result._picture = PictureMaker(partial(Picture, model, overlays, focus=flawed_nodes[:1]))
    return result


def _reason_not_to_try(model: Model, flaws: Sequence[Flaw]) -> str | None:
    if any(flaw.severity == "error" and flaw.kind in _UNRUNNABLE_KINDS for flaw in flaws):
        if require_onnx(model).external.ignored:
            return "its weights are not at hand"
        return "the errors would stop it"
    if Expansions().is_past_limit(model.graph):
        return PAST_THE_LIMIT
    return None


def _with_trial(flaws: Sequence[Flaw], trial: Trial) -> Trial:
    """The rules' flaws, and those of the trial that they have not found already."""
    known = {
        (flaw.kind, flaw.node) for flaw in flaws if flaw.kind in ("newer_ir", "stale_shape", "not_standard")
    }
    new = [flaw for flaw in trial.flaws if (flaw.kind, flaw.node) not in known]
    if any(flaw.kind == "non_finite" and flaw.severity == "error" for flaw in flaws):  # that is the cause
        new = [flaw for flaw in new if flaw.kind != "non_finite"]
    all_flaws, tried = [*flaws, *new], list(trial.tried)
    if tried and any(flaw.kind in _MENDED_IN_A_COPY and flaw.edit_flags for flaw in all_flaws):
        tried[0] = f"once mended, {tried[0]}"
    return Trial(all_flaws, tried)


def _ask_tensorrt(
    model: Model, types: Types, options: ParserOptions, progress: Progress
) -> tuple[list[Flaw], list[list[str]]]:
    """What the parser rejects, and the names in each run of nodes that it supports."""
    from opscope.tools.check.rejections import find_rejections, supported_partitions

    rejections = find_rejections(model, types, options, progress)
    partitions = supported_partitions(model.graph, rejections)
    labels = _label_nodes(model, [node for partition in partitions for node in partition])
    return rejections, [[labels[node] for node in partition] for partition in partitions]


def _unchecked(message: str, remedy: str) -> Flaw:
    """A warning that some of the model was not checked."""
    return Flaw("warning", "unchecked", None, message, remedy)


def _excuse_missing_data(flaws: list[Flaw]) -> list[Flaw]:
    """Put one warning in place of the errors about external data that the caller chose to ignore."""
    others = [flaw for flaw in flaws if flaw.kind != "missing_data"]
    if len(others) == len(flaws):
        return flaws
    message = "the weights in external data were not looked at"
    return [*others, _unchecked(message, remedy="Leave out `ignore_external_data=True`.")]


def _label_nodes(model: Model, nodes: list[Node]) -> Mapping[Node, str]:
    return dict(zip(nodes, unique_labels(model, nodes)))


def _to_findings(model: Model, flaws: list[Flaw]) -> list[Finding]:
    """The flaws with their nodes given by name, each once."""
    labels = _label_nodes(model, [flaw.node for flaw in flaws if flaw.node])
    modules = ModulePaths()
    findings = []
    for flaw in flaws:
        label = op = None
        graph = module = ""
        if flaw.node:
            label = labels[flaw.node]
            op = flaw.node.op
            graph = graph_location(flaw.node.graph, model.graph)
            module = modules.if_recorded(flaw.node)
        command = _edit_command(model, flaw.edit_flags) if flaw.edit_flags else None
        findings.append(
            Finding(
                flaw.severity, label, flaw.message, flaw.remedy, flaw.kind, op, graph, command, _module=module
            )
        )
    return list(dict.fromkeys(findings))


def _edit_command(model: Model, flags: Sequence[str]) -> str:
    path = model.path or "model.onnx"
    if path.startswith("-"):
        path = f"./{path}"
    output = f"{os.path.splitext(os.path.basename(path))[0].lstrip('-')}_edited.onnx"
    return shlex.join(["opscope", "edit", path, *flags, "-o", output])


def _make_overlay(flaws: list[Flaw]) -> Overlay:
    """For the viewer: each node's worst severity, and the words of its findings."""
    marks: dict[Node, str] = {}
    remarks: dict[Node, list[str]] = {}
    for flaw in flaws:  # errors first
        if flaw.node:
            marks.setdefault(flaw.node, _MARKS[flaw.severity])
            remarks.setdefault(flaw.node, []).append(f"{flaw.message}. {flaw.remedy}")
    return Overlay(
        "Findings",
        {node: 2 if mark == _MARKS["error"] else 1 for node, mark in marks.items()},
        rollup="max",
        remarks={node: "\n".join(texts) for node, texts in remarks.items()},
        marks=marks,
        hues={_MARKS["error"]: 0, _MARKS["warning"]: 42},  # red and amber
    )
