"""An ONNX model as a `Side`, run by any back end and in any float precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.dialect import require_onnx
from opscope.formats.onnx.operators.operands import stored_numbers
from opscope.formats.onnx.operators.quantized import activation_scale
from opscope.graph.dtypes import MAX_FINITE_16_BIT
from opscope.graph.model import Graph, Model, Node, Value
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.precision import NARROW_CODES, round_tensors, widen_to_float32
from opscope.onnx_edit.taps import add_taps, offset_type
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import FAILURES, NodeError, RunError
from opscope.runtime.failures import explain_node_failure
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.sizes import Guess
from opscope.runtime.observing import observe_explained, run_generated
from opscope.runtime.onnx.runner import OnnxRunner, to_compute
from opscope.runtime.options import BackendOptions
from opscope.runtime.pieces import run_pieces
from opscope.runtime.side import CompiledCut, Offset, Quantization, Side

Precision = Literal["as stored", "float32", "float16", "bfloat16"]
"""The float type to compute in. Any but the first overrides the file's own."""

_Result = TypeVar("_Result")

_EXACT_CATEGORIES = ("layout", "indexing")
"""These only move elements, so their results need no rounding."""


class OnnxSide(Side):
    """An ONNX model with its back end.

    16-bit floats are computed in float32 and rounded after each node, both to simulate them and on the CPU,
    where ONNX Runtime would silently skip the rounding.
    """

    def __init__(self, model: Model, options: BackendOptions, precision: Precision) -> None:
        require_onnx(model)
        self.precision = precision
        is_ort = options.backend == "onnxruntime"
        self.is_widened = (precision != "as stored" or options.is_ort_on_cpu) and _has_16_bit_floats(model)
        """Whether the file's 16-bit floats are computed in float32."""
        floats = _float_tensors(model) if self.is_widened or precision in MAX_FINITE_16_BIT else {}
        self.widened_from = {value: dtype for value, dtype in floats.items() if dtype in MAX_FINITE_16_BIT}
        """The file's own type for each such tensor."""
        self._rounded_to: dict[Value, str] = {}
        if precision in MAX_FINITE_16_BIT:
            self._rounded_to = {value: precision for value in floats if not _sets_resize_size(value)}
        elif precision == "as stored":
            self._rounded_to = self.widened_from

        self.optimized = OnnxRunner(model, options, self._apply_precision)
        """Runs the model as the user does."""
        unfused = replace(options, optimization="disable" if is_ort else None, many_sessions=True)
        self.unfused = self.optimized.with_options(unfused)
        """Runs parts of it, with nothing fused."""
        super().__init__(model, self.optimized.description)

    @property
    def description(self) -> str:
        runtime = self.optimized.description
        if self.optimized.options.stage_weight_bytes:
            runtime += ", in stages"
        if self._rounded_to:
            dtypes = " and ".join(sorted(set(self._rounded_to.values())))
            return f"{runtime}, rounded to {dtypes} after each node"
        if self.is_widened:
            return f"{runtime}, in float32"
        return runtime

    def provider_nodes(self) -> dict[str, int]:
        return self.optimized.provider_nodes()

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        observed = self._leniently(lambda runner: observe_explained(runner, outputs, inputs))
        return [observed[value][0] for value in outputs]

    def try_run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data] | None:
        try:
            results = self.optimized.evaluate(outputs, inputs)
        except FAILURES:
            return None
        return [results[value] for value in outputs]

    def precompile(self, outputs: Sequence[Value]) -> None:
        inputs = dict.fromkeys(self.model.graph.inputs)
        if all(value.type.name for value in inputs) and not self.optimized.options.stage_weight_bytes:
            with suppress(OpscopeError):  # the run will report it
                self.optimized.program(to_compute(outputs, inputs), inputs)

    def as_written(self) -> Side | None:
        options = self.optimized.options
        if options.optimization in (None, "disable"):
            return None
        side = copy(self)  # what it has found out about the model holds for both
        side.optimized = self.optimized.with_options(replace(options, optimization="disable"))
        side.runtime = side.optimized.description
        return side

    def step(
        self, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None = None
    ) -> CompiledCut:
        pieces = self.unfused.pieces(cut)
        if len(pieces) == 1:
            return _CompiledOnnxCut(self.unfused, cut, examples, adjustable)

        def compute(
            known: KnownValues, offsets: Mapping[Value, Offset] | None = None, /
        ) -> dict[Value, Data]:
            def run_piece(at: int, values: KnownValues) -> dict[Value, Data]:
                return _CompiledOnnxCut(self.unfused, pieces[at], values, adjustable)(values, offsets)

            return run_pieces(cut, pieces, run_piece, known)

        return compute

    def evaluate(self, wanted: Sequence[Value], known: KnownValues) -> dict[Value, Data]:
        return self.unfused.evaluate(wanted, known)  # it keeps the last few compiled cuts

    def find_guess(self, outputs: Sequence[Value], options: GenerationOptions) -> Guess:
        inputs = self.model.graph.inputs
        return self._leniently(lambda runner: run_generated(runner, outputs, inputs, options)).guess

    def taken_branch(self, node: Node, known: KnownValues) -> Graph | None:
        return self.unfused.taken_branch(node, known)

    def can_enter(self, node: Node) -> bool:
        return self.unfused.can_enter(node)

    def body_runs(self, node: Node, known: KnownValues) -> Iterator[tuple[Graph, KnownValues]]:
        return self.unfused.body_runs(node, known)

    def explain_failure(self, node: Node, known: KnownValues, error: RunError) -> NodeError:
        return explain_node_failure(self.unfused, node, known, error)

    def prepare_retry(self) -> None:
        """Let the runtime fold constants, since some models only run once that is done."""
        self.optimized = _with_constant_folding(self.optimized)
        self.unfused = _with_constant_folding(self.unfused)
        self.runtime = self.optimized.description

    def release_memory(self) -> None:
        self.optimized.clear_cache()
        self.unfused.clear_cache()

    def offset_type(self, dtype: str) -> str | None:
        return offset_type(dtype)

    def quantization(self, value: Value) -> Quantization | None:
        operands = activation_scale(value)
        if operands is None:
            return None
        scale, zero_point = operands
        # An omitted zero point is 0. So is a scale that cannot be read, which makes the tensor unusable.
        return Quantization((stored_numbers(scale) or [0])[0], (stored_numbers(zero_point) or [0])[0])

    def narrow_type(self, value: Value, computed_as: str | None) -> str | None:
        return self._rounded_to.get(value) or super().narrow_type(value, computed_as)

    def _leniently(self, run: Callable[[OnnxRunner], _Result]) -> _Result:
        """Run the whole model. If it only runs with its constants folded, fold them from now on."""
        try:
            return run(self.optimized)
        except FAILURES:
            lenient = _with_constant_folding(self.optimized)
            if lenient is self.optimized:
                raise
        result = run(lenient)
        self.prepare_retry()
        self.optimized = lenient  # it has the compiled model
        return result

    def _apply_precision(self, draft: Draft) -> None:
        """Rewrite a cut so that it computes in float32, and rounds where this side does."""
        if self.is_widened:
            widen_to_float32(draft.proto)
        rounded = {name: value for value, name in draft.names.written.items() if self._needs_rounding(value)}
        if rounded:
            dtypes = {name: self._rounded_to[value] for name, value in rounded.items()}
            constants = {name for name, value in rounded.items() if value.is_stored}
            round_tensors(draft.proto, dtypes, constants)

    def _needs_rounding(self, value: Value) -> bool:
        if value not in self._rounded_to:
            return False
        if value.is_stored:
            return self.precision in MAX_FINITE_16_BIT  # else the file holds it rounded already
        return value.producer is not None and value.producer.category not in _EXACT_CATEGORIES


class _CompiledOnnxCut:
    """A compiled cut. Each adjustable tensor has extra inputs, which by default change nothing."""

    def __init__(
        self, runner: OnnxRunner, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None
    ) -> None:
        draft = runner.draft_cut(cut, examples)
        self._offset_inputs: dict[Value, tuple[str, str | None]] = {}
        self._no_offsets: dict[str, Data] = {}
        if adjustable is not None:
            names = draft.names.written
            present = [value for value in adjustable if value in names]
            dtypes = {names[value]: adjustable[value] for value in present}
            ranks = {}
            if runner.options.needs_ranks:
                ranks = {names[value]: np.ndim(examples[value]) for value in present if value in examples}
            inputs, self._no_offsets = add_taps(draft.proto, dtypes, ranks)
            self._offset_inputs = {value: inputs[names[value]] for value in present}
        self._program = runner.compile(cut, draft)

    def __call__(
        self, known: KnownValues, offsets: Mapping[Value, Offset] | None = None, /
    ) -> dict[Value, Data]:
        extra_feeds = dict(self._no_offsets)
        for value, offset in (offsets or {}).items():
            if value in self._offset_inputs:
                for name, data in zip(self._offset_inputs[value], offset):
                    if name is not None:
                        missing_axes = range(self._no_offsets[name].ndim - np.ndim(data))
                        extra_feeds[name] = np.expand_dims(data, tuple(missing_axes))
        return self._program.run(known, extra_feeds)


def as_onnx(side: Side) -> OnnxSide:
    """The side with its own type, for code that is only ever given ONNX sides."""
    assert isinstance(side, OnnxSide)
    return side


def _with_constant_folding(runner: OnnxRunner) -> OnnxRunner:
    """Raise the optimization level to `basic` where we, and not the user, had turned it off."""
    if runner.options.many_sessions and runner.options.optimization:
        return runner.with_options(replace(runner.options, optimization="basic"))
    return runner


def _has_16_bit_floats(model: Model) -> bool:
    for graph in model.graphs():
        if any(
            value.type.dtype in MAX_FINITE_16_BIT for value in (*graph.inputs, *graph.outputs, *graph.weights)
        ):
            return True
        if any(node.op == "Cast" and node.attributes.get("to") in NARROW_CODES for node in graph.nodes):
            return True
    return False


def _float_tensors(model: Model) -> dict[Value, str]:
    """The type of each tensor of float32 or a 16-bit float type."""
    types = model.dialect.infer_types(model, {})
    floats = {}
    for graph in model.graph.walk():
        for value in graph.values():
            literal = graph.dialect.literal(value) if value.is_stored else None
            value_type = literal.type if literal else types.of(value)
            dtype = value_type.dtype or ""
            if value_type.kind == "tensor" and (dtype == "float32" or dtype in MAX_FINITE_16_BIT):
                floats[value] = dtype
    return floats


def _sets_resize_size(value: Value) -> bool:
    """Whether the value sets a Resize's output size. Converters keep such operands in float32."""
    return any(node.op in ("Resize", "Upsample") and value in node.inputs[1:] for node in value.consumers)
