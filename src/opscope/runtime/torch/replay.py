"""The operators that a module has run, as a side that can run them again on other values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opscope.analysis.cuts import Cut, cut_between
from opscope.graph.dtypes import is_float
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import RunError
from opscope.runtime.side import CompiledCut, Offset, Side
from opscope.runtime.torch import bridge

Replay = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
"""A recorded node's origin. It computes the node's outputs from its inputs, and changes none of those."""


class ReplaySide(Side):
    """Its graph is that of one run, so every branch goes the way that it went then."""

    def __init__(self, model: Model, runtime: str, devices: Mapping[Value, Any]) -> None:
        super().__init__(model, runtime)
        self._devices = devices

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        results = self.step(cut_between(inputs, outputs), inputs)(inputs)
        return [results[value] for value in outputs]

    def step(
        self, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None = None
    ) -> CompiledCut:
        def compute(
            known: KnownValues, offsets: Mapping[Value, Offset] | None = None, /
        ) -> dict[Value, Data]:
            given = {value: bridge.from_numpy(known[value], self._devices[value]) for value in cut.inputs}
            computed: dict[Value, torch.Tensor] = {}
            for node in cut.nodes:
                operands = [given[value] if value in given else computed[value] for value in node.reads()]
                try:
                    with torch.no_grad():
                        results = node.origin(operands)
                except Exception as error:  # torch raises several kinds
                    raise RunError(str(error)) from None
                for value, result in zip(node.writes(), results):
                    if offsets and value in offsets:
                        result = bridge.from_numpy(
                            offsets[value].apply(bridge.to_numpy(result)), result.device
                        )
                    computed[value] = result
            return {
                value: bridge.to_numpy(computed[value] if value in computed else given[value])
                for value in cut.outputs
            }

        return compute

    def offset_type(self, dtype: str) -> str | None:
        if is_float(dtype) and dtype != "float64":
            return "float32"
        return super().offset_type(dtype)
