"""Asking TensorRT itself about an engine, which takes a GPU. Run as a module, it is the child process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings, engine_bindings
from opscope.formats.tensorrt.engine import NEEDS_HOST_CODE
from opscope.formats.tensorrt.layer_info import parse_layer_info
from opscope.formats.tensorrt.records import EngineRecord
from opscope.formats.tensorrt.sidecar import row_from, tensor_from

_SOURCE_NAME = "the live engine"
_PLAIN_REASONS = {
    "CUDA driver": "there is no usable GPU",
    "CUDA init": "there is no usable GPU",
    "incompatible serialization version": "it was built by another version of TensorRT",
    "getEngineHostCodeAllowed": NEEDS_HOST_CODE,
}
"""What to say in place of TensorRT's errors, by a phrase that they contain."""
_LOAD_OPTIONS = ("plugins", "load_runtime", "allow_host_code")
_TIMEOUT_SECONDS = 300
_ANSWER_PREFIX = "opscope answer: "
"""Sets the child's line of JSON apart from whatever TensorRT or a plugin prints."""


def is_engine(live: object) -> bool:
    """Whether an object is an ICudaEngine, of any version."""
    return hasattr(live, "num_io_tensors") or hasattr(live, "num_bindings")


def read_engine(engine: Any, with_layers: bool = True) -> EngineRecord:
    """Read an ICudaEngine that is already loaded."""
    return _to_record(_query(engine, with_layers))


def load_in_process(source: Source, start: int, options: ReadOptions) -> EngineRecord:
    """Load the plan at `start` into this process, read it, and free it again."""
    return _to_record(_load_and_query(source, start, options))


def load_in_child(source: Source, start: int, options: ReadOptions) -> EngineRecord:
    """Load and read the plan at `start` in a child process, as a bad plan can crash TensorRT."""
    if source.path is None:
        raise OpscopeError("it is not in a file")
    # With -P, no module in the current folder can pass for TensorRT.
    settings = json.dumps({name: options[name] for name in _LOAD_OPTIONS if name in options})
    command = [sys.executable, "-P", "-m", __name__, source.path, str(start), settings]
    try:
        child = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise OpscopeError(f"it did not answer within {_TIMEOUT_SECONDS} seconds") from None
    output = child.stdout.decode(errors="replace")
    if _ANSWER_PREFIX not in output:
        raise OpscopeError(f"it crashed (status {child.returncode})")
    after_prefix = output.rpartition(_ANSWER_PREFIX)[2]
    answer = json.loads(after_prefix.partition("\n")[0])
    if "error" in answer:
        raise OpscopeError(answer["error"])
    return _to_record(answer)


def _load_and_query(source: Source, start: int, options: ReadOptions) -> dict[str, Any]:
    trt = bindings.load_tensorrt()
    bindings.load_plugins(trt, options.get("plugins", ()))
    try:
        runtime = trt.Runtime(bindings.logger_of(trt))
        if path := options.get("load_runtime"):
            _parent, runtime = runtime, runtime.load_runtime(os.path.abspath(path))  # the first must live on
            if runtime is None:
                raise OpscopeError(f"it cannot load the runtime {path}: {bindings.take_errors(trt)}")
        if options.get("allow_host_code"):
            runtime.engine_host_code_allowed = True
        engine = runtime.deserialize_cuda_engine(source.read(start, source.size - start))
    except (TypeError, RuntimeError):  # what pybind11 makes of a null pointer
        engine = None
    if engine is None:
        raise OpscopeError(_explain_failure(bindings.take_errors(trt)))
    try:
        return _query(engine, with_layers=True)
    finally:
        del engine  # it must be freed before its runtime


def _explain_failure(errors: str) -> str:
    """A plain reason for TensorRT's errors if they are familiar, or else the errors themselves."""
    for phrase, reason in _PLAIN_REASONS.items():
        if phrase in errors:
            return reason
    return errors


def _query(engine: Any, with_layers: bool) -> dict[str, Any]:
    """What an engine says of itself, as plain data that a child process can send as JSON."""
    inputs, outputs, profiles = engine_bindings.engine_tensors(engine)
    layer_json = None
    if with_layers and hasattr(engine, "create_engine_inspector"):
        json_format = bindings.module_of(engine).LayerInformationFormat.JSON
        layer_json = engine.create_engine_inspector().get_engine_information(json_format)
    return {
        "inputs": inputs,
        "outputs": outputs,
        "profiles": profiles,
        "layers": layer_json,
        "device_memory": engine_bindings.device_memory(engine),
        "implicit_batch": engine_bindings.implicit_batch(engine),
    }


def _to_record(answer: dict[str, Any]) -> EngineRecord:
    """The result of `_query` as a record, whether or not it has been through JSON."""
    layers = None
    if answer["layers"]:
        layers = parse_layer_info(answer["layers"], _SOURCE_NAME).layers
    return EngineRecord(
        source=_SOURCE_NAME,
        inputs=[tensor_from(*entry) for entry in answer["inputs"]],
        outputs=[tensor_from(*entry) for entry in answer["outputs"]],
        profiles=[row_from(*entry) for entry in answer["profiles"]],
        layers=layers,
        device_memory=answer["device_memory"],
        implicit_batch=answer["implicit_batch"],
    )


def _run_as_child(path: str, start: str, options: str) -> None:
    """Print the answer that `load_in_child` waits for."""
    try:
        answer = _load_and_query(Source.of_file(path), int(start), json.loads(options))
    except OpscopeError as error:
        answer = {"error": str(error)}
    print(f"\n{_ANSWER_PREFIX}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
