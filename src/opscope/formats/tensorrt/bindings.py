"""TensorRT's Python bindings, and all that differs between 8.6, 10, 11 and TensorRT-RTX.

Features are probed, not derived from the version, as RTX counts from 1 again.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.formats.tensorrt.records import ProfileRow, TensorRecord

Trt = Any
"""The module `tensorrt` or `tensorrt_rtx`."""

_MODULES = ("tensorrt", "tensorrt_rtx")
_CHOICE = "OPSCOPE_TENSORRT"
_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "FP4": "float4_e2m1fn",
    "E8M0": "float8_e8m0fnu",
}
_loggers: dict[str, Any] = {}


def installed() -> str | None:
    """The module to use: the one chosen, else one that is already imported, else classic before RTX."""
    if chosen := os.environ.get(_CHOICE):
        if chosen not in _MODULES:
            raise OpscopeError(f"${_CHOICE} must be one of: {', '.join(_MODULES)}")
        return chosen
    imported = (name for name in _MODULES if sys.modules.get(name))
    return next(imported, None) or next((name for name in _MODULES if find_spec(name)), None)


def load_tensorrt() -> Trt:
    if (name := installed()) is None:
        raise OpscopeError("this needs TensorRT: pip install tensorrt-rtx (which needs no GPU), or tensorrt")
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise OpscopeError(f"{name} cannot be imported: {error}") from None


def module_of(live: object) -> Trt:
    """Both may be imported, and their objects do not mix."""
    home = type(live).__module__
    name = "tensorrt_rtx" if "rtx" in home else "tensorrt"
    return import_module(name) if home.startswith("tensorrt") else load_tensorrt()


def version_of(trt: Trt) -> str:
    return f"TensorRT{'-RTX' * ('rtx' in trt.__name__)} {trt.__version__}"


def logger_of(trt: Trt) -> Any:
    """TensorRT keeps the first logger that it is given, so there is one, for good. It collects `errors`."""
    if trt.__name__ not in _loggers:

        class Logger(trt.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)
                self.errors: list[str] = []

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    self.errors.append(message)

        _loggers[trt.__name__] = Logger()
        trt.init_libnvinfer_plugins(_loggers[trt.__name__], "")
    return _loggers[trt.__name__]


def take_errors(trt: Trt) -> str:
    """What has been logged since the last call. With no GPU, every error is followed by one about CUDA."""
    logged = logger_of(trt).errors
    messages = list(dict.fromkeys(map(tidy, logged)))
    logged.clear()
    return "; ".join([m for m in messages if "cudaError" not in m][:3] or messages[:1]) or "it gave no reason"


def tidy(message: str) -> str:
    """Without C++ conditions, places and error codes."""
    message = " ".join(message.split())
    for noise in (
        r"^Invalid Node - .*?(?=\[\w+\.cpp|\w+::\w+: Error|$)",
        r"\[\w+\.cpp::\w+::\d+\] |\w+::\w+: (?=Error Code)|Error Code \d+: ",
        r" ?In \w+ at /\S+:\d+",
        r" Cuda Runtime \(.*cudaError.*|(?<=initializer): In node -1.*|#\d+: ",
        r"^Assertion failed: .*?[^:]: (?=[A-Za-z_-]+ )",
    ):
        message = re.sub(noise, "", message).strip() or message
    stated = re.search(r'&& "([^"]+)"$', message)
    return (stated[1] if stated else message).rstrip(". ")


def load_plugins(trt: Trt, paths: Iterable[str]) -> None:
    """Older libraries register themselves when loaded; newer ones are asked by the registry."""
    logger_of(trt)
    for path in map(os.path.abspath, paths):
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise OpscopeError(f"cannot load the plugin library: {error}") from None
        if hasattr(library, "setLoggerFinder"):
            trt.get_plugin_registry().load_library(path)


def new_network(trt: Trt) -> tuple[Any, Any]:
    """A builder, and a network as trtexec makes it by default."""
    try:
        builder = trt.Builder(logger_of(trt))
    except (TypeError, RuntimeError):  # what pybind11 makes of a null pointer
        raise OpscopeError(
            f"{version_of(trt)} did not start: {take_errors(trt)}. "
            f"With no GPU, install tensorrt-rtx and set {_CHOICE}=tensorrt_rtx"
        ) from None
    flags = trt.NetworkDefinitionCreationFlag
    if not hasattr(trt.BuilderFlag, "FP16"):
        return builder, builder.create_network(1 << int(flags.STRONGLY_TYPED))
    return builder, builder.create_network(
        0 if hasattr(flags, "STRONGLY_TYPED") else 1 << int(flags.EXPLICIT_BATCH)
    )


def new_parser(trt: Trt, network: Any, flags: Iterable[str]) -> Any:
    parser = trt.OnnxParser(network, logger_of(trt))
    known = getattr(getattr(trt, "OnnxParserFlag", None), "__members__", {})
    for flag in flags:
        if flag.upper() not in known:
            raise OpscopeError(
                f"unknown parser flag '{flag}'. {version_of(trt)} has: {', '.join(known) or 'none'}"
            )
        parser.set_flag(known[flag.upper()])
    return parser


@dataclass(frozen=True, slots=True)
class ParserError:
    index: int
    """Of the node in its graph; -1 for an input, a weight or an output."""
    node: str
    op: str
    message: str
    holder: str | None
    """The outermost node around a nested one."""


def parser_errors(parser: Any) -> list[ParserError]:
    """8.6 tells only the index."""
    errors = []
    for error in map(parser.get_error, range(parser.num_errors)):
        name, op, stack = (
            getattr(error, part, str)() for part in ("node_name", "node_operator", "local_function_stack")
        )
        message = "the operator is not supported" if error.desc() == "false" else tidy(error.desc())
        errors.append(
            ParserError(error.node(), name, op, message, stack[0].rpartition(" (")[0] if stack else None)
        )
    return errors


def set_targets(trt: Trt, config: Any, capabilities: list[str], fp16: bool) -> None:
    if fp16 and not hasattr(trt.BuilderFlag, "FP16"):
        raise OpscopeError(
            f"{version_of(trt)} keeps the model's own types, so convert the model to float16 instead"
        )
    if fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    if capabilities and not hasattr(config, "set_compute_capability"):
        raise OpscopeError(
            f"{version_of(trt)} builds only for the GPU at hand. TensorRT-RTX can target others"
        )
    for place, given in enumerate(capabilities):
        known = {name: held for name, held in trt.ComputeCapability.__members__.items() if name != "NONE"}
        name = re.sub(r"^(SM_?)?(\d+)\.?(\d)$", r"SM\2\3", given.upper())
        if name not in known:
            raise OpscopeError(
                f"unknown compute capability '{given}'. Choose from: {', '.join(known).lower()}"
            )
        config.num_compute_capabilities = len(capabilities)
        if not config.set_compute_capability(known[name], place):
            raise OpscopeError(f"cannot target '{given}': {take_errors(trt)}")


def dtype_name(dtype: Any) -> str:
    name = str(getattr(dtype, "name", dtype)).upper()
    return _DTYPES.get(name, name.lower())


def dims_of(dims: Any) -> tuple[int, ...] | None:
    """None where the rank is unknown, which the bindings tell by a negative length."""
    return None if dims is None or dims.__len__() < 0 else tuple(map(int, dims))


def device_memory(engine: Any) -> int:
    return int(
        engine.device_memory_size_v2
        if hasattr(engine, "device_memory_size_v2")
        else engine.device_memory_size
    )


def implicit_batch(engine: Any) -> int | None:
    """8.x reports a `max_batch_size` of 1 for engines whose shapes hold the batch."""
    is_implicit = hasattr(engine, "max_batch_size") and getattr(engine, "has_implicit_batch_dimension", True)
    return int(engine.max_batch_size) if is_implicit else None


def engine_tensors(engine: Any) -> tuple[list[TensorRecord], list[TensorRecord], list[ProfileRow]]:
    """Inputs, outputs and profiles: through bindings on 8.x, and through tensors' names from 10."""
    ends: dict[bool, list[TensorRecord]] = {True: [], False: []}
    rows = []
    profiles = max(1, getattr(engine, "num_optimization_profiles", 1))
    by_index = hasattr(engine, "num_bindings")
    count = (
        engine.num_bindings // profiles if by_index else engine.num_io_tensors
    )  # bindings repeat by profile
    for index in range(count):
        name = engine.get_binding_name(index) if by_index else engine.get_tensor_name(index)
        key, kind = (index, "binding") if by_index else (name, "tensor")
        shape, dtype, layout = (
            getattr(engine, f"get_{kind}_{part}")(key) for part in ("shape", "dtype", "format")
        )
        is_input = (
            engine.binding_is_input(index) if by_index else engine.get_tensor_mode(name).name == "INPUT"
        )
        holds_shape = is_input and (
            engine.is_shape_binding(index) if by_index else engine.is_shape_inference_io(name)
        )
        record = TensorRecord(name, dims_of(shape), dtype_name(dtype), layout.name, holds_shape)
        ends[bool(is_input)].append(record)
        for profile in range(profiles) if holds_shape or (is_input and -1 in (record.shape or ())) else ():
            if by_index:
                ask = engine.get_profile_shape_input if holds_shape else engine.get_profile_shape
                bounds = ask(profile, index + profile * count)
            elif holds_shape:
                bounds = engine.get_tensor_profile_values(profile, name)
            else:
                bounds = engine.get_tensor_profile_shape(name, profile)
            rows.append(ProfileRow(profile, name, *(tuple(map(int, bound)) for bound in bounds)))
    return ends[True], ends[False], sorted(rows, key=lambda row: row.profile)
