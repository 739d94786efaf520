"""Running a TFLite model in LiteRT's interpreter."""

from __future__ import annotations

import statistics
from typing import Any, cast

import numpy as np

from opscope.analysis.cuts import ValuesWhere, cut_between
from opscope.base.errors import OpscopeError
from opscope.formats.tflite.reader import with_named_tensors
from opscope.formats.tflite.subgraphs import TfliteDialect
from opscope.graph.model import Model, Value
from opscope.graph.weights import Weight
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import FAILURES
from opscope.runtime.native.runner import NativeRunner, Runtime, TimedKernel
from opscope.runtime.options import BackendOptions, Provider
from opscope.runtime.side import Quantization

_KERNELS = {"xnnpack": "XNNPACK", "builtin": "built-in kernels", "reference": "reference kernels"}
"""What `providers=` may name."""
_CODE_TYPES = ("int8", "uint8", "int16")


class LiteRtRunner(NativeRunner):
    """By default with the XNNPACK delegate, as applications run it."""

    runtime = Runtime("LiteRT", "ai-edge-litert", "litert", "opscope.runtime.litert.child")
    plain_options = BackendOptions(providers=[Provider("builtin")])
    failure_advice = "so the delegate may be at fault; try `providers='builtin'`"
    kernel_warning = "LiteRT has no profiler in Python. In its place, each operator is timed alone"
    moves_channels = True

    def __init__(self, model: Model, options: BackendOptions) -> None:
        super().__init__(with_named_tensors(model), options)

    def setup(self) -> Any:
        name, settings = self.options.providers[0] if self.options.providers else Provider("xnnpack")
        self._kernels = "xnnpack" if name.lower() == "cpu" else name.lower()
        if self._kernels not in _KERNELS or settings:
            raise OpscopeError(f"for LiteRT, `providers=` is one of {', '.join(_KERNELS)}, with no options")
        return *self.model.origin[:2], self._kernels, self.options.threads

    @property
    def description(self) -> str:
        return f"LiteRT {self.version} on the CPU ({self._share() or _KERNELS[self._kernels]})"

    def quantization(self, value: Value) -> Quantization | None:
        found = self._parameters(value)
        if value.type.dtype not in _CODE_TYPES or not isinstance(found.get("scale"), float):
            return None
        return Quantization(found["scale"], found.get("zero_point", 0)) if found["scale"] else None

    def real_constant(self, value: Value) -> Data:
        data, found = super().real_constant(value), self._parameters(value)
        if "scale" not in found or "block_size" in found or data.dtype.kind == "f":
            return data
        along_axis = [-1 if axis == found.get("axis") else 1 for axis in range(data.ndim)]
        if data.ndim == 1:  # old files give a bias the axis of its weight
            along_axis = [-1]
        scale, zero_point = (
            number.numpy().reshape(along_axis) if isinstance(number, Weight) else number
            for number in (found["scale"], found.get("zero_point", 0))
        )
        return ((data.astype(np.float32) - zero_point) * scale).astype(np.float32)

    def time_kernels(self, sample: KnownValues, runs: int) -> list[TimedKernel]:
        nodes = [node for node in self.model.graph.nodes if self.varies(node) and node.writes()]
        known = self.observe_all(sample)
        kernels = []
        for node in nodes:
            others = ValuesWhere(lambda value, own=node: value in known and value.producer is not own)  # type: ignore[misc]
            cut = cut_between(others, node.writes())
            try:
                request = self.part(cut, known)._replace(is_plain=False)
                times = self.call("time", request, cut.inputs, known, 1 + runs)[1:]
            except FAILURES:  # such as one that needs a variable
                continue
            kernels.append(TimedKernel(node.label, node.op, statistics.median(times), [node]))
        return kernels

    def _parameters(self, value: Value) -> dict[str, Any]:
        return cast(TfliteDialect, self.model.dialect).quantizations.get(value, {})

    def _share(self) -> str:
        """How many operators the delegate has taken. The child tells the ends of each of its parts."""
        if self.facts is None or self._kernels != "xnnpack":
            return ""
        graph = self.model.graph
        values = {graph.dialect.handle(value): value for value in graph.values()}
        taken = set()
        for inputs, outputs in self.facts:
            starts = {values[index] for index in inputs if index in values}
            taken.update(cut_between(starts, [values[index] for index in outputs if index in values]).nodes)
        nodes = [node for node in graph.nodes if self.varies(node)]
        count = len(taken.intersection(nodes))
        if count == len(nodes):
            return "XNNPACK"
        return f"XNNPACK for {count:,} of {len(nodes):,} operators, built-in kernels for the rest"


RUNNER = LiteRtRunner
