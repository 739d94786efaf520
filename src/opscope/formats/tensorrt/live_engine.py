"""Asking TensorRT itself about an engine, which takes a GPU. Run as a module, it is the child process."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.tensorrt import bindings
from opscope.formats.tensorrt.layer_info import parse_layer_info
from opscope.formats.tensorrt.records import EngineRecord
from opscope.formats.tensorrt.sidecar import row_from, tensor_from

_SOURCE = "the live engine"
_CAUSES = {
    "CUDA driver": "there is no usable GPU",
    "CUDA init": "there is no usable GPU",
    "incompatible serialization version": "it was built by another version of TensorRT",
}
_PATIENCE = 300
_ANSWER = "opscope answer: "


def is_engine(live: object) -> bool:
    return hasattr(live, "num_io_tensors") or hasattr(live, "num_bindings")


def read_engine(engine: Any, with_layers: bool = True) -> EngineRecord:
    return _record(_ask(engine, with_layers))


def load_here(source: Source, start: int, plugins: Sequence[str]) -> EngineRecord:
    return _record(_load_and_ask(source, start, plugins))


def load_in_child(source: Source, start: int, plugins: Sequence[str]) -> EngineRecord:
    """A bad plan can crash TensorRT."""
    if source.path is None:
        raise OpscopeError("it is not in a file")
    # With -P, no module in the current folder can pass for TensorRT.
    command = [sys.executable, "-P", "-m", __name__, source.path, str(start), *plugins]
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_PATIENCE, check=False
        )
    except subprocess.TimeoutExpired:
        raise OpscopeError(f"it did not answer within {_PATIENCE} seconds") from None
    _, answered, text = done.stdout.decode(errors="replace").rpartition(_ANSWER)
    if not answered:
        raise OpscopeError(f"it crashed (status {done.returncode})")
    answer = json.loads(text.partition("\n")[0])
    if "error" in answer:
        raise OpscopeError(answer["error"])
    return _record(answer)


def _load_and_ask(source: Source, start: int, plugins: Sequence[str]) -> dict[str, Any]:
    trt = bindings.load_tensorrt()
    bindings.load_plugins(trt, plugins)
    try:
        runtime = trt.Runtime(bindings.logger_of(trt))
        engine = runtime.deserialize_cuda_engine(source.read(start, source.size - start))
    except (TypeError, RuntimeError):  # what pybind11 makes of a null pointer
        engine = None
    if engine is None:
        why = bindings.take_errors(trt)
        raise OpscopeError(next((plain for sign, plain in _CAUSES.items() if sign in why), why))
    try:
        return _ask(engine, True)
    finally:
        del engine  # before its runtime


def _ask(engine: Any, with_layers: bool) -> dict[str, Any]:
    """As plain data, which can cross from a child process."""
    inputs, outputs, profiles = bindings.engine_tensors(engine)
    layers = None
    if with_layers and hasattr(engine, "create_engine_inspector"):
        as_json = bindings.module_of(engine).LayerInformationFormat.JSON
        layers = engine.create_engine_inspector().get_engine_information(as_json)
    memory, batch = bindings.device_memory(engine), bindings.implicit_batch(engine)
    return {
        "inputs": inputs,
        "outputs": outputs,
        "profiles": profiles,
        "layers": layers,
        "sizes": [memory, batch],
    }


def _record(answer: dict[str, Any]) -> EngineRecord:
    inputs, outputs = ([tensor_from(*entry) for entry in answer[key]] for key in ("inputs", "outputs"))
    layers = parse_layer_info(answer["layers"], _SOURCE).layers if answer["layers"] else None
    profiles = [row_from(*entry) for entry in answer["profiles"]]
    return EngineRecord(_SOURCE, inputs, outputs, profiles, layers, *answer["sizes"])


def _answer_parent(path: str, start: str, *plugins: str) -> None:
    try:
        answer = _load_and_ask(Source.of_file(path), int(start), plugins)
    except OpscopeError as error:
        answer = {"error": str(error)}
    print(f"\n{_ANSWER}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    _answer_parent(*sys.argv[1:])
