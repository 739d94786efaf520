"""The child process that holds OpenVINO's compiled models."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opscope.base.source import Source
from opscope.runtime.errors import RunError
from opscope.runtime.native.requests import Compiled, KernelRun, Request, Service
from opscope.runtime.worker import serve

_WHERE_RAISED = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:")


class _Compiled(Compiled):
    def __init__(self, compiled: Any, inputs: Sequence[int]) -> None:
        """`inputs` has the position among the model's of each that will be given."""
        self._compiled = compiled
        self._request = compiled.create_infer_request()
        self._inputs = inputs

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        feeds = {
            at: array.astype(str) if array.dtype.hasobject else array
            for at, array in zip(self._inputs, arrays)
        }
        try:
            self._request.infer(feeds, share_outputs=True)
        except RuntimeError as error:
            raise _plain_error(error) from None
        return [_to_numpy(tensor) for tensor in self._request.output_tensors]

    def reset(self) -> None:
        self._request.reset_state()

    def facts(self) -> Any:
        """The devices, and the precision."""
        devices = self._compiled.get_property("EXECUTION_DEVICES")
        precision = "its own precision"
        if "INFERENCE_PRECISION_HINT" in self._compiled.get_property("SUPPORTED_PROPERTIES"):
            precision = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return devices if isinstance(devices, str) else " and ".join(devices), precision

    def kernels(self) -> list[KernelRun]:
        fused = {
            op.get_friendly_name(): op.get_rt_info()["originalLayersNames"].astype(str).split(",")
            for op in self._compiled.get_runtime_model().get_ops()
        }
        kernels = []
        for entry in self._request.profiling_info:
            if ms := 1000 * entry.real_time.total_seconds():
                names = [*fused.get(entry.node_name, ()), entry.node_name]
                kernels.append(KernelRun(entry.node_name, entry.node_type, ms, names))
        return kernels


def _to_numpy(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name == "bf16":
        import ml_dtypes

        return np.array(tensor.data).view(ml_dtypes.bfloat16)
    return np.array(tensor.str_data if name == "string" else tensor.data)


def _plain_error(error: Exception) -> RunError:
    """OpenVINO's message, without the places in its own source."""
    return RunError(" ".join(_WHERE_RAISED.sub("", str(error)).split())[:400])


def _open_model(setup: tuple[Source, Source | None, str, dict[str, str]]) -> Callable[[Request], Compiled]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then uses a stub that sends nothing
    import openvino

    graph, weights, device, properties = setup
    core = openvino.Core()
    try:  # from bytes, as a mapped file could change under it
        model = core.read_model(graph.read(0, graph.size), weights.read(0, weights.size) if weights else b"")
    except RuntimeError as error:
        raise _plain_error(error) from None

    def compile_request(request: Request) -> Compiled:
        settings = {**properties, "PERF_COUNT": "YES"} if request.is_profiled else properties
        try:
            part, inputs = _select(model.clone(), request)
            return _Compiled(core.compile_model(part, device, settings), inputs)
        except RuntimeError as error:
            raise _plain_error(error) from None

    return compile_request


def _select(model: Any, request: Request) -> tuple[Any, list[int]]:
    """The model with the request's outputs, and where the request's inputs are among its own."""
    import openvino
    from openvino import opset13

    layers: dict[str, list[Any]] = {}
    for op in model.get_ops():
        if op.get_type_name() != "Result":
            layers.setdefault(op.get_friendly_name(), []).append(op)

    def port(handle: tuple[str, int]) -> Any:
        name, index = handle
        if len(layers.get(name, ())) != 1:
            raise RunError(f"it has {len(layers.get(name, ()))} layers by the name '{name}'")
        return layers[name][0].output(index)

    parameters = model.get_parameters()
    if request.operators is None:
        results = [opset13.result(port(handle)) for handle in request.outputs]
        positions = [model.get_parameter_index(port(handle).get_node()) for handle in request.inputs]
        return openvino.Model(results, model.get_sinks(), parameters), positions
    parameters = []
    for handle, (_, shape) in zip(request.inputs, request.types):
        parameters.append(opset13.parameter(list(shape), port(handle).get_element_type()))
        for reader in port(handle).get_target_inputs():
            reader.replace_source_output(parameters[-1].output(0))
    part = openvino.Model([opset13.result(port(handle)) for handle in request.outputs], parameters)
    part.validate_nodes_and_infer_types()
    return part, list(range(len(parameters)))


if __name__ == "__main__":
    serve(Service(_open_model))
