"""A model that the runtime of its own format runs, as a `Side`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import NodeError, RunError
from opscope.runtime.failures import explain_node_failure
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.sizes import Guess
from opscope.runtime.native.runner import NativeRunner
from opscope.runtime.observing import observe_explained, run_generated
from opscope.runtime.pieces import run_pieces, split_cut
from opscope.runtime.side import CompiledCut, Offset, Quantization, Side


class NativeSide(Side):
    """`run` gives quantized outputs as real numbers, as an error of codes hinges on the zero point."""

    def __init__(self, runner: NativeRunner) -> None:
        super().__init__(runner.model, runner.description)
        self.runner = runner

    @property
    def description(self) -> str:
        return self.runner.description

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        observed = observe_explained(self.runner, outputs, inputs)
        return [self.as_real(value, observed[value][0]) for value in outputs]

    def as_real(self, value: Value, data: Data) -> Data:
        """A tensor as real numbers, if it holds codes."""
        quantization = self.quantization(value)
        return np.asarray(quantization.decode(data)) if quantization else data

    def step(
        self, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None = None
    ) -> CompiledCut:
        """These runtimes cannot change a tensor on the way, so the cut is run in pieces that end at those."""
        ends = {value.producer for value in adjustable or () if value.producer}
        pieces = split_cut(cut, self.varies, ends)
        computes = [self.runner.compile_cut(piece, examples) for piece in pieces]

        def compute(
            known: KnownValues, offsets: Mapping[Value, Offset] | None = None, /
        ) -> dict[Value, Data]:
            def run_piece(at: int, values: KnownValues) -> dict[Value, Data]:
                results, moves = computes[at](values), offsets or {}
                return results | {
                    value: _moved(results[value], moves[value]) for value in results if value in moves
                }

            return run_pieces(cut, pieces, run_piece, known)

        return compute

    def find_guess(self, outputs: Sequence[Value], options: GenerationOptions) -> Guess:
        return run_generated(self.runner, outputs, self.model.graph.inputs, options).guess

    def explain_failure(self, node: Node, known: KnownValues, error: RunError) -> NodeError:
        return explain_node_failure(self.runner, node, known, error)

    def release_memory(self) -> None:
        self.runner.clear_cache()

    def offset_type(self, dtype: str) -> str | None:
        return "int32" if dtype in ("int8", "uint8", "int16") else super().offset_type(dtype)

    def quantization(self, value: Value) -> Quantization | None:
        return self.runner.quantization(value)

    def is_calibrated(self) -> bool:
        return self.runner.is_calibrated() or super().is_calibrated()


def _moved(data: Data, offset: Offset) -> Data:
    """Codes saturate, and do not wrap around."""
    if data.dtype.kind not in "iu" or data.itemsize > 2:
        return offset.apply(data)
    limits = np.iinfo(data.dtype)
    return offset.apply(data.astype(np.int32)).clip(limits.min, limits.max).astype(data.dtype)
