"""The child process. It reads a `Request`, and prints each `Event` at once, as it may crash at any time."""

from __future__ import annotations

import json
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from opscope.analysis.bisecting import first_failing_node
from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Node, Value
from opscope.graph.types import Shape, format_shape
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.saving import to_skeleton
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import NodeError, RejectedError, RunError
from opscope.runtime.failures import explain_failure
from opscope.runtime.inputs.conform import conform_sample
from opscope.runtime.inputs.generate import GeneratedInputs, generate_inputs, ranges_by_input
from opscope.runtime.inputs.sizes import GUESSES, Guess, larger
from opscope.runtime.metrics import is_float_array
from opscope.runtime.onnx import ort
from opscope.runtime.onnx.runner import OnnxRunner, Program
from opscope.runtime.options import BackendOptions
from opscope.tools.check.trial.cause import other_input_could_help
from opscope.tools.check.trial.messages import LINE_PREFIX, NODE_NAME, Event, Kind, Request

_UNSUPPORTED = re.compile(
    "Could not find an implementation|is not a registered function/op|under development|is not supported"
    "|only \\*guarantees\\* support|Kernel not found|not implemented|Failed to find kernel"
    "|Failed to construct locale",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile("bad_alloc|Failed to allocate|Could not allocate")
_MAX_SIZES_SHOWN = 5
_MAX_FLAGS = 4


def try_model(request: Request) -> Iterator[Event]:
    """Ask onnx's strict inference, load the model, and run it."""
    options = {"external_data_dir": request.data_folder} if request.data_folder else {}
    model = read_model(request.model, "onnx", options)
    yield Event("stage", "onnx")
    yield from _ask_onnx(model)

    yield Event("stage", "load")
    runner = OnnxRunner(model, BackendOptions(custom_ops=request.custom_ops))
    draft = draft_everything(model)
    try:
        executable = ort.compile_draft(draft, replace(runner.options, optimization="all"))  # its default
    except RejectedError as error:
        yield _load_failure(runner, draft, str(error))
        return
    if draft.proto.ir_version != model.origin.ir_version:
        yield Event("newer_ir", str(draft.proto.ir_version))
    yield Event("loaded")

    yield Event("stage", "run")
    outputs = list(dict.fromkeys(model.graph.outputs))
    trial = _Runs(runner, Program(executable, {value: value.name for value in model.graph.inputs}, outputs))
    yield from trial.on_samples(request) if request.samples else trial.on_generated_inputs(request)


def _ask_onnx(model: Model) -> Iterator[Event]:
    """What its full check adds to the checks of single nodes, which the parent has made."""
    skeleton = to_skeleton(draft_everything(model))
    if skeleton is None:
        return
    try:
        onnx.shape_inference.infer_shapes(skeleton[0], check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        first = str(error).partition("\n")[0]
        if "external" not in first:  # it cannot see the values of large constants
            yield Event("onnx_refuses", first.rpartition("InferenceError] ")[2], _id_in(first))


def _load_failure(runner: OnnxRunner, draft: Draft, message: str) -> Event:
    kind: Kind = "not_loaded"
    if _NO_MEMORY.search(message):
        return Event("no_memory")
    if _UNSUPPORTED.search(message):
        kind = "unsupported"
    node_id = _id_in(message)
    with suppress(RejectedError):
        ort.compile_draft(draft, replace(runner.options, optimization="disable"))
        return Event("not_optimized", message, node_id)
    if node_id is None and "opset" not in message.lower():
        inputs = dict.fromkeys(runner.model.graph.inputs)

        def fails(node: Node) -> bool:
            try:
                runner.program(node.writes(), inputs, keep=False)
            except RejectedError:
                return True
            return False

        node_id = _id_of(first_failing_node(runner.model.graph.nodes, fails))
    return Event(kind, message, node_id)


class _Runs:
    """Runs a model that has loaded."""

    def __init__(self, runner: OnnxRunner, program: Program) -> None:
        self._runner = runner
        self._model = runner.model
        self._program = program
        self._wrong_dims: list[dict[tuple[Value, int], str]] = []
        """For each run, words for the outputs' axes that were not as declared."""
        self._always_nan = list(program.outputs)

    def on_samples(self, request: Request) -> Iterator[Event]:
        """The model has to take whatever the user gives."""
        for number, named in enumerate(request.samples):
            known = conform_sample(self._model, named, self._model.graph.inputs, lambda _: None)
            try:
                self._run(known)
            except RunError as error:
                yield self._failure(known, error, f"sample {number}", "failed")
                return
            yield Event("ran", sizes=f"sample {number}")
        yield from self._output_events()

    def on_generated_inputs(self, request: Request) -> Iterator[Event]:
        """Find sizes at which it runs, and then try a second set, and each flag the other way."""
        found = self._find_inputs(request)
        if isinstance(found, Event):
            yield found
            return
        guess, inputs = found
        yield Event("ran", sizes=self._sizes(inputs))
        yield from self._at_other_sizes(request, guess, inputs)
        yield from self._with_other_flags(request, inputs)
        yield from self._output_events()

    def _find_inputs(self, request: Request, flag: str = "") -> tuple[Guess, GeneratedInputs] | Event:
        """The first guess with which the model runs, or else the failure. `flag` is for its words."""
        tried: dict[str, tuple[GeneratedInputs, RunError]] = {}
        for guess in GUESSES:
            try:
                inputs = generate_inputs(self._model, self._model.graph.inputs, request.generation, guess)
            except OpscopeError as error:
                if not tried:
                    return Event("no_inputs", str(error))
                continue
            key = f"{_shapes(inputs)} {list(inputs.generated_as.values())}"
            if key in tried:
                continue
            try:
                self._run(inputs.values)
            except RunError as error:
                tried[key] = inputs, error
                continue
            return guess, inputs
        inputs, failure = next(iter(tried.values()))
        words = ", ".join(filter(None, [flag, self._sizes(inputs)]))
        return self._failure(inputs.values, failure, words, None, request)

    def _with_other_flags(self, request: Request, inputs: GeneratedInputs) -> Iterator[Event]:
        """A flag may choose a branch that has not run."""
        if not any(node.subgraphs for graph in self._model.graphs() for node in graph.nodes):
            return
        ranges = ranges_by_input(self._model, request.generation.ranges)
        flags = [
            (value.name, not data.item())
            for value, data in inputs.values.items()
            if value.type.dtype == "bool" and getattr(data, "size", 0) == 1 and value.name not in ranges
        ]
        for name, setting in flags[:_MAX_FLAGS]:
            pinned = [*ranges.items(), (name, (int(setting), int(setting)))]
            generation = replace(request.generation, ranges=dict(pinned))
            words = f"{name} {str(setting).lower()}"
            found = self._find_inputs(request._replace(generation=generation), words)
            yield found if isinstance(found, Event) else Event("ran", sizes=words)

    def _at_other_sizes(
        self, request: Request, first: Guess, first_inputs: GeneratedInputs
    ) -> Iterator[Event]:
        try:
            inputs = generate_inputs(self._model, self._model.graph.inputs, request.generation, larger(first))
        except OpscopeError:  # they would be too large
            return
        if _shapes(inputs) == _shapes(first_inputs):
            return
        try:
            self._run(inputs.values)
        except RunError as error:
            yield self._failure(inputs.values, error, self._sizes(inputs), "refused_size")
        else:
            yield Event("ran", sizes=self._sizes(inputs))

    def _run(self, known: KnownValues) -> None:
        results = self._program.run(known)
        self._always_nan = [value for value in self._always_nan if _has_nan(results[value])]
        sizes = {
            dim: size
            for value, data in known.items()
            for dim, size in zip(value.type.shape or (), type_of(data).shape or ())
        }
        wrong = {}
        for value, data in results.items():
            shape = type_of(data).shape or ()
            for axis, (dim, size) in enumerate(zip(value.type.shape or (), shape)):
                if (isinstance(dim, int) and dim != size) or (
                    isinstance(dim, str) and sizes.get(dim, size) != size
                ):
                    where = f" where {dim} is {sizes[dim]}" if isinstance(dim, str) else ""
                    wrong[value, axis] = (
                        f"'{value.name}' is declared {value.type}, but is {format_shape(shape)}{where}"
                    )
        self._wrong_dims.append(wrong)

    def _output_events(self) -> Iterator[Event]:
        by_output = {
            value: text for wrong in reversed(self._wrong_dims) for (value, _), text in wrong.items()
        }
        for value, text in by_output.items():
            yield Event("other_shape", text, _id_of(value.producer))
        if self._always_nan:
            first = self._always_nan[0]
            yield Event("nan", first.name, _id_of(first.producer))

    def _failure(
        self,
        known: KnownValues,
        error: RunError,
        sizes: str,
        kind: Kind | None,
        request: Request | None = None,
    ) -> Event:
        """The event for a failed run. Without a `kind`, it depends on whether other inputs could help."""
        if _NO_MEMORY.search(str(error)):
            return Event("no_memory")
        failure: NodeError = explain_failure(self._runner, self._program.outputs, known, error)
        text = str(error) if failure.node is None else str(failure).partition(", given ")[2]
        if _UNSUPPORTED.search(str(error)) and kind != "refused_size":
            kind = "unsupported"
        elif kind is None and request is not None:
            is_doubtful = other_input_could_help(self._runner, failure, request.generation)
            kind = "refused_input" if is_doubtful else "failed"
        return Event(kind or "failed", text, _id_of(failure.node), sizes)

    def _sizes(self, inputs: GeneratedInputs) -> str:
        words = [f"{symbol} {size}" for symbol, size in inputs.symbols.items()]
        for value, data in inputs.values.items():
            if None in (value.type.shape or ()):
                words.append(f"{value.name} {format_shape(type_of(data).shape or ())}")
        if len(words) > _MAX_SIZES_SHOWN:
            words[_MAX_SIZES_SHOWN:] = ["…"]
        return ", ".join(words)


def _has_nan(data: Data) -> bool:
    return is_float_array(data) and bool(np.isnan(data).any())


def _shapes(inputs: GeneratedInputs) -> list[Shape | None]:
    return [type_of(data).shape for data in inputs.values.values()]


def _id_in(message: str) -> int | None:
    """The id of the node that a message names. Of nested ones, the innermost comes last."""
    ids = NODE_NAME.findall(message)
    return int(ids[-1]) if ids else None


def _id_of(node: Node | None) -> int | None:
    return None if node is None else _id_in(node.name)


def _main() -> None:
    request: Request = pickle.load(sys.stdin.buffer)  # from the parent, and not from a model's file
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # there is a lower limit already
            resource.setrlimit(resource.RLIMIT_DATA, (request.max_bytes, request.max_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def send(event: Event) -> None:
        print(f"\n{LINE_PREFIX}{json.dumps(event)}", flush=True)

    try:
        for event in try_model(request):
            send(event)
    except MemoryError:
        send(Event("no_memory"))
    except OpscopeError as error:
        send(Event("no_inputs", str(error)))


if __name__ == "__main__":
    _main()
