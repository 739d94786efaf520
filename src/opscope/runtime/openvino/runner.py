"""Running a model of OpenVINO's IR."""

from __future__ import annotations

import statistics
from collections import defaultdict
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.runtime.data import KnownValues
from opscope.runtime.native.runner import NativeRunner, Runtime, TimedKernel
from opscope.runtime.options import Provider


class OpenVinoRunner(NativeRunner):
    """The one provider is the device, and its options are OpenVINO's properties."""

    runtime = Runtime("OpenVINO", "openvino", "openvino", "opscope.runtime.openvino.child")

    def setup(self) -> Any:
        name, settings = self.options.providers[0] if self.options.providers else Provider("CPU")
        self._device = name.upper()
        # By default it takes bfloat16 and int8 activations where it can, which would drown a fault.
        properties = {"INFERENCE_PRECISION_HINT": "f32"}
        if self._device == "CPU":
            properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        if self.options.threads:
            properties["INFERENCE_NUM_THREADS"] = str(self.options.threads)
        self._settings = {key.upper(): str(setting) for key, setting in settings.items()}
        if problems := [warning for warning in self.model.warnings if "no values" in warning]:
            raise OpscopeError(f"{self.model.path or 'the model'} cannot be run: {problems[0]}")
        return *self.model.origin, self._device, properties | self._settings

    @property
    def description(self) -> str:
        others = [
            f"{key}={text}" for key, text in self._settings.items() if key != "INFERENCE_PRECISION_HINT"
        ]
        device, precision = self.facts or (
            self._device,
            self._settings.get("INFERENCE_PRECISION_HINT", "f32"),
        )
        return f"OpenVINO {self.version} on {device} ({', '.join([precision, *others])})"

    def time_kernels(self, sample: KnownValues, runs: int) -> list[TimedKernel]:
        graph = self.model.graph
        inputs = [value for value in graph.inputs if value in sample]
        request = self.whole(self._varying(graph.outputs), inputs)._replace(is_profiled=True)
        profiles = [self.call("profile", request, inputs, sample) for _ in range(1 + runs)][1:]
        times = defaultdict(list)
        for profile in profiles:
            for kernel in profile:
                times[kernel.name].append(kernel.ms)
        nodes = {graph.dialect.handle(node): node for node in graph.nodes if self.varies(node)}
        named = {handle for kernel in profiles[0] for handle in kernel.operators}
        kernels = []
        for name, op, _, operators in profiles[0]:
            own = [nodes[handle] for handle in dict.fromkeys(operators) if handle in nodes]
            # A product that is fused with its bias goes by the name of the bias alone.
            before = [value.producer for node in own for value in node.reads() if value.producer]
            own += [node for node in before if node.category == "layer" and node.name not in named]
            own.sort(key=lambda node: node.category != "layer")
            kernels.append(TimedKernel(name, op, statistics.median(times[name]), own))
        return kernels


RUNNER = OpenVinoRunner
