"""Trying a model in a child process, under limits, and wording what that has found."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from opscope.analysis.cuts import cut_between
from opscope.base.temporary import temporary_folder
from opscope.graph.model import Flaw, Model, Node
from opscope.onnx_edit.draft import draft_everything
from opscope.onnx_edit.naming import Names
from opscope.onnx_edit.saving import save_draft, to_skeleton
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.tools.check.trial.messages import LINE_PREFIX, NODE_NAME, Event, Request, name_of

_BASE_SECONDS, _SECONDS_PER_GB = 120, 120
_BASE_BYTES, _BYTES_PER_WEIGHT_BYTE = 6 << 30, 4
_MAX_SAMPLES = 2
_STAGES = {"onnx": "onnx's strict inference", "load": "loading it", "run": "running it"}

_FIX_THE_NODE = "Correct the node or its operands, or export the model again."
_GIVE_INPUTS = "Give real inputs with `load_inputs=`, or steer with `input_shapes=` and `val_range=`."


Child = subprocess.Popen[bytes]


class Trial(NamedTuple):
    """What came of trying a model."""

    flaws: list[Flaw]
    tried: list[str]
    """A few words on each thing that has worked."""


@contextmanager
def running_trial(
    child: Child, model: Model, source: InputSource, custom_ops: Sequence[str]
) -> Iterator[Callable[[], Trial]]:
    """Have the child check the model with onnx, load it in ONNX Runtime, and run it.

    Gives a function that waits for the outcome. Leaving the block stops the child.
    """
    nodes = {node.id: node for graph in model.graphs() for node in graph.nodes}
    draft = draft_everything(model, Names({node: name_of(node) for node in nodes.values()}))
    samples = []
    if not source.is_generated:
        first = InputSource(list(islice(source.load(model), _MAX_SAMPLES)))
        for known in load_user_samples(model, first, model.graph.inputs, lambda _: None):
            samples.append({value.name: data for value, data in known.items() if value.weight is None})
    weight_bytes = sum(weight.nbytes for weight in draft.weights)
    max_bytes = _BASE_BYTES + _BYTES_PER_WEIGHT_BYTE * weight_bytes
    seconds = _BASE_SECONDS + _SECONDS_PER_GB * weight_bytes // 10**9
    with temporary_folder() as folder, ThreadPoolExecutor(1) as waiter:
        content: tuple[bytes | str, str | None] | None = to_skeleton(draft)
        if content is None:
            content = save_draft(draft, os.path.join(folder, "model.onnx"), True, False, ()).path, None
        request = Request(*content, source.generation, samples, custom_ops, max_bytes)
        answer = waiter.submit(_ask, child, pickle.dumps(request), seconds)
        try:
            yield lambda: _read_events(*answer.result(), nodes, seconds)
        finally:
            child.kill()  # which ends the thread's wait


def _read_events(
    events: Sequence[Event], status: int | None, nodes: Mapping[int, Node], seconds: int
) -> Trial:
    """What the child has reported, in terms of the model's own nodes, which are given by their ids."""

    def with_labels(text: str) -> str:
        return NODE_NAME.sub(lambda name: nodes[int(name[1])].label if int(name[1]) in nodes else "?", text)

    events = [event._replace(text=with_labels(event.text).rstrip(". ")) for event in events]
    kinds = {event.kind for event in events}
    is_accepted = "loaded" in kinds and "failed" not in kinds
    flaws = [
        flaw
        for event in events
        for flaw in _flaws_of(
            event, nodes.get(event.node_id if event.node_id is not None else -1), is_accepted
        )
    ]
    stage = next((event.text for event in reversed(events) if event.kind == "stage"), "onnx")
    if status is None:
        message = f"{_STAGES[stage]} was stopped after {seconds} seconds"
        flaws.append(Flaw("warning", "unchecked", None, message, "Try smaller `input_shapes=`."))
    elif status:
        message = f"{_STAGES[stage]} crashes (status {status})"
        remedy = "`opscope reduce MODEL -o OUT -- opscope run {}` narrows that down."
        flaws.append(Flaw("error" if stage == "load" else "warning", "crash", None, message, remedy))
    # Both oracles often stumble over the same node, and the runtime's word counts for more.
    refused = {flaw.node for flaw in flaws if flaw.kind in ("load_failure", "run_failure")}
    flaws = [
        flaw for flaw in flaws if flaw.kind not in ("invalid", "not_standard") or flaw.node not in refused
    ]
    return Trial(flaws, list(_tried(events)))


@contextmanager
def waiting_child() -> Iterator[Child]:
    """Start the child, so that it does its imports while the parent applies the rules."""
    command = [sys.executable, "-P", "-m", "opscope.tools.check.trial.child"]
    # The child must find this very opscope, but no module in the working folder.
    paths = [path for path in sys.path if path not in ("", os.getcwd())]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _ask(child: Child, request: bytes, seconds: int) -> tuple[list[Event], int | None]:
    """The child's events and its exit status, which is None if it ran out of time."""
    status: int | None
    try:
        output, status = child.communicate(request, seconds)[0], child.wait()
    except subprocess.TimeoutExpired as expired:
        output, status = expired.stdout or b"", None
    lines = output.decode(errors="replace").splitlines()
    return [
        Event(*json.loads(line[len(LINE_PREFIX) :])) for line in lines if line.startswith(LINE_PREFIX)
    ], status


def _flaws_of(event: Event, node: Node | None, is_accepted: bool) -> Iterator[Flaw]:
    text, at_sizes = event.text, f" with {event.sizes}" if event.sizes else ""
    given = f", given {text}" if node else f": {text}"
    match event.kind:
        case "onnx_refuses" if is_accepted:
            remedy = "ONNX Runtime accepts it, and other runtimes may not."
            yield Flaw("warning", "not_standard", node, f"onnx's full check refuses it: {text}", remedy)
        case "onnx_refuses":
            yield Flaw("error", "invalid", node, f"onnx's full check refuses it: {text}", _FIX_THE_NODE)
        case "newer_ir":
            message = f"ONNX Runtime refuses its IR version, as it knows those up to {text}"
            yield Flaw("warning", "newer_ir", None, message, "State an older one.", ("--fix",))
        case "unsupported":
            remedy = "It may run elsewhere. For a custom operator, name its library with `custom_ops=`."
            yield Flaw(
                "warning",
                "unsupported",
                node,
                f"ONNX Runtime on the CPU lacks something, so the trial ends here: {text}",
                remedy,
            )
        case "not_loaded":
            yield Flaw("error", "load_failure", node, f"ONNX Runtime cannot load it: {text}", _FIX_THE_NODE)
        case "not_optimized":
            remedy = "Lower the session's optimization level, or try another opset."
            yield Flaw("error", "load_failure", node, f"ONNX Runtime's optimizer fails on it: {text}", remedy)
        case "failed":
            yield Flaw("error", "run_failure", node, f"it fails{at_sizes}{given}", _FIX_THE_NODE)
        case "refused_input":
            first = f", first{at_sizes}" if at_sizes else ""
            message = f"it fails on all inputs that were generated{first}{given}"
            yield Flaw("warning", "refused_input", node, message, _GIVE_INPUTS)
        case "refused_size":
            remedy = "Unless that is meant, declare the sizes that it takes, or free those that are baked in."
            message = f"it runs at one size, but fails{at_sizes}{given}"
            yield Flaw("warning", "refused_size", node, message, remedy, _freeing_flags(node))
        case "other_shape":
            yield Flaw("warning", "stale_shape", node, text, "Declare the shape that it has.", ("--fix",))
        case "nan":
            remedy = (
                "`opscope run MODEL` tells where it starts. If real inputs would not cause it, give some."
            )
            yield Flaw("warning", "non_finite", node, f"the output '{text}' holds NaN in every run", remedy)
        case "no_inputs":
            yield Flaw("warning", "unchecked", None, f"it was not run: {text}", _GIVE_INPUTS)
        case "no_memory":
            message = "trying it has taken more memory than is allowed for that"
            yield Flaw("warning", "unchecked", None, message, "Try smaller `input_shapes=`.")


def _freeing_flags(node: Node | None) -> tuple[str, ...]:
    """For a node that fails at another batch because of a Reshape to stored sizes, the edit that frees it."""
    if node is None or node.graph.owner is not None:
        return ()
    cut = cut_between((), node.writes())
    if not any(other.op == "Reshape" and other.reads()[-1].is_stored for other in cut.nodes):
        return ()
    shapes = [
        f"{value.name}:[{','.join(str(-1 if dim is None else dim) for dim in value.type.shape)}]"
        for value in cut.inputs
        if value.type.shape and not isinstance(value.type.shape[0], int)
    ]
    return tuple(f"--input-shapes={shape}" for shape in shapes)


def _tried(events: Sequence[Event]) -> Iterator[str]:
    kinds = [event.kind for event in events]
    if "onnx_refuses" not in kinds and kinds.count("stage") > 1:
        yield "onnx's full check passes"
    if "loaded" in kinds:
        yield "ONNX Runtime loads it"
    for event in events:
        if event.kind == "ran":
            yield f"it runs with {event.sizes or 'generated inputs'}"
