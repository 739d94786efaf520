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
_MODULE_VARIABLE = "OPSCOPE_TENSORRT"
"""The environment variable that chooses between the modules."""
_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "FP4": "float4_e2m1fn",
    "E8M0": "float8_e8m0fnu",
}
_MESSAGE_CLUTTER = (
    # The parser's heading, up to the error itself.
    r"^Invalid Node - .*?(?=\[\w+\.cpp|\w+::\w+: Error|$)",
    # `[file.cpp::function::12] `, `Class::method: ` and `Error Code 3: `.
    r"\[\w+\.cpp::\w+::\d+\] |\w+::\w+: (?=Error Code)|Error Code \d+: ",
    # `In function at /path/file.cpp:12`.
    r" ?In \w+ at /\S+:\d+",
    # An appended CUDA error, the details of an initializer's error, and `#3: `.
    r" Cuda Runtime \(.*cudaError.*|(?<=initializer): In node -1.*|#\d+: ",
    # The C++ condition of an assertion, if words follow it.
    r"^Assertion failed: .*?[^:]: (?=[A-Za-z_-]+ )",
)
"""What is removed from TensorRT's messages, in this order."""
_MAX_REPORTED_ERRORS = 3

_loggers: dict[str, Any] = {}


def installed() -> str | None:
    """The name of the module to use, or None if there is none.

    That is the one that the user chose, else one that is already imported, else classic TensorRT before RTX.
    """
    if chosen := os.environ.get(_MODULE_VARIABLE):
        if chosen not in _MODULES:
            raise OpscopeError(f"${_MODULE_VARIABLE} must be one of: {', '.join(_MODULES)}")
        return chosen
    for name in _MODULES:
        if sys.modules.get(name):
            return name
    for name in _MODULES:
        if find_spec(name):
            return name
    return None


def load_tensorrt() -> Trt:
    """Import TensorRT, or raise an error that says what to install."""
    name = installed()
    if name is None:
        raise OpscopeError("this needs TensorRT: pip install tensorrt-rtx (which needs no GPU), or tensorrt")
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise OpscopeError(f"{name} cannot be imported: {error}") from None


def module_of(live: object) -> Trt:
    """The module that an object belongs to. Both may be imported, and their objects do not mix."""
    class_module = type(live).__module__
    if not class_module.startswith("tensorrt"):
        return load_tensorrt()
    if "rtx" in class_module:
        return import_module("tensorrt_rtx")
    return import_module("tensorrt")


def version_of(trt: Trt) -> str:
    """The product and its version, such as `TensorRT 10.3.0`."""
    if "rtx" in trt.__name__:
        return f"TensorRT-RTX {trt.__version__}"
    return f"TensorRT {trt.__version__}"


def logger_of(trt: Trt) -> Any:
    """The module's one logger, which collects messages in its list `errors`.

    It lives as long as the process, because TensorRT keeps the first logger that it is given. The first call
    also registers the standard plugins.
    """
    if trt.__name__ not in _loggers:

        class Logger(trt.ILogger):  # type: ignore[misc]
            """Keeps errors, and drops all other messages."""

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
    """Return the errors that were logged since the last call, as one line, and forget them."""
    errors = logger_of(trt).errors
    messages = list(dict.fromkeys(map(_clean_message, errors)))
    errors.clear()
    # With no GPU, every error is followed by one about CUDA.
    reported = [message for message in messages if "cudaError" not in message]
    if not reported:
        reported = messages[:1]
    return "; ".join(reported[:_MAX_REPORTED_ERRORS]) or "it gave no reason"


def _clean_message(message: str) -> str:
    """Remove C++ conditions, source locations and error codes from one of TensorRT's messages."""
    message = " ".join(message.split())
    for pattern in _MESSAGE_CLUTTER:
        message = re.sub(pattern, "", message).strip() or message
    if explanation := re.search(r'&& "([^"]+)"$', message):  # `condition && "explanation"`
        message = explanation[1]
    return message.rstrip(". ")


def load_plugins(trt: Trt, paths: Iterable[str]) -> None:
    """Load plugin libraries. Older ones register themselves, and newer ones go through the registry."""
    logger_of(trt)
    for path in map(os.path.abspath, paths):
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise OpscopeError(f"cannot load the plugin library: {error}") from None
        if hasattr(library, "setLoggerFinder"):
            trt.get_plugin_registry().load_library(path)


def create_network(trt: Trt) -> tuple[Any, Any]:
    """Create a builder, and an empty network with the flags that trtexec uses by default."""
    try:
        builder = trt.Builder(logger_of(trt))
    except (TypeError, RuntimeError):  # what pybind11 makes of a null pointer
        raise OpscopeError(
            f"{version_of(trt)} did not start: {take_errors(trt)}. "
            f"With no GPU, install tensorrt-rtx and set {_MODULE_VARIABLE}=tensorrt_rtx"
        ) from None
    creation_flag = trt.NetworkDefinitionCreationFlag
    if not _can_choose_precision(trt):
        flags = 1 << int(creation_flag.STRONGLY_TYPED)
    elif hasattr(creation_flag, "STRONGLY_TYPED"):
        flags = 0
    else:
        flags = 1 << int(creation_flag.EXPLICIT_BATCH)
    return builder, builder.create_network(flags)


def _can_choose_precision(trt: Trt) -> bool:
    """Whether the builder may pick types for the layers. If not, every network is strongly typed."""
    return hasattr(trt.BuilderFlag, "FP16")


def create_parser(trt: Trt, network: Any, flags: Iterable[str]) -> Any:
    """Create an ONNX parser. `flags` are names from OnnxParserFlag, in either case."""
    parser = trt.OnnxParser(network, logger_of(trt))
    available = getattr(getattr(trt, "OnnxParserFlag", None), "__members__", {})
    for flag in flags:
        if flag.upper() not in available:
            raise OpscopeError(
                f"unknown parser flag '{flag}'. {version_of(trt)} has: {', '.join(available) or 'none'}"
            )
        parser.set_flag(available[flag.upper()])
    return parser


@dataclass(frozen=True, slots=True)
class ParserError:
    """Something in an ONNX model that TensorRT's parser rejects."""

    index: int
    """The node's index in its graph; -1 for an input, a weight or an output."""
    node: str
    op: str
    message: str
    outermost_node: str | None
    """If the node is in a subgraph, the name of the outermost node around it."""


def parser_errors(parser: Any) -> list[ParserError]:
    """The errors of the last parse. TensorRT 8.6 gives only a node's index, not its name or operator."""
    errors = []
    for error in map(parser.get_error, range(parser.num_errors)):
        name = _call_if_present(error, "node_name")
        op = _call_if_present(error, "node_operator")
        outermost_node = None
        if stack := _call_if_present(error, "local_function_stack"):
            outermost_node = stack[0].rpartition(" (")[0]  # from `name (If)`
        message = _clean_message(error.desc())
        if error.desc() == "false":
            message = "the operator is not supported"
        errors.append(ParserError(error.node(), name, op, message, outermost_node))
    return errors


def _call_if_present(error: Any, method: str) -> Any:
    """What a method returns, or an empty string if this version lacks the method."""
    if hasattr(error, method):
        return getattr(error, method)()
    return ""


def enable_fp16(trt: Trt, config: Any) -> None:
    """Let the builder choose float16."""
    if not _can_choose_precision(trt):
        raise OpscopeError(
            f"{version_of(trt)} keeps the model's own types, so convert the model to float16 instead"
        )
    config.set_flag(trt.BuilderFlag.FP16)


def set_compute_capabilities(trt: Trt, config: Any, capabilities: list[str]) -> None:
    """Choose the GPUs to build for, each spelled as `8.9`, `89`, `sm_89` or a name in ComputeCapability."""
    if not hasattr(config, "set_compute_capability"):
        raise OpscopeError(
            f"{version_of(trt)} builds only for the GPU at hand. TensorRT-RTX can target others"
        )
    available = {name: member for name, member in trt.ComputeCapability.__members__.items() if name != "NONE"}
    for index, capability in enumerate(capabilities):
        name = re.sub(r"^(SM_?)?(\d+)\.?(\d)$", r"SM\2\3", capability.upper())
        if name not in available:
            raise OpscopeError(
                f"unknown compute capability '{capability}'. Choose from: {', '.join(available).lower()}"
            )
        config.num_compute_capabilities = len(capabilities)
        if not config.set_compute_capability(available[name], index):
            raise OpscopeError(f"cannot target '{capability}': {take_errors(trt)}")


def dtype_name(dtype: Any) -> str:
    """opscope's name for a DataType, which is given as such or by its name."""
    name = str(getattr(dtype, "name", dtype)).upper()
    return _DTYPES.get(name, name.lower())


def dims_of(dims: Any) -> tuple[int, ...] | None:
    """A Dims as a tuple, or None if its rank is unknown."""
    # An unknown rank shows as a negative length, on which `len` would raise.
    if dims is None or dims.__len__() < 0:
        return None
    return tuple(map(int, dims))


def device_memory(engine: Any) -> int:
    """The bytes of device memory that an execution context needs."""
    if hasattr(engine, "device_memory_size_v2"):
        return int(engine.device_memory_size_v2)
    return int(engine.device_memory_size)


def implicit_batch(engine: Any) -> int | None:
    """The largest batch of an engine with an implicit batch dimension. None for any other engine."""
    # 8.x also reports a `max_batch_size`, of 1, for engines whose shapes include the batch.
    if hasattr(engine, "max_batch_size") and getattr(engine, "has_implicit_batch_dimension", True):
        return int(engine.max_batch_size)
    return None


def engine_tensors(engine: Any) -> tuple[list[TensorRecord], list[TensorRecord], list[ProfileRow]]:
    """An engine's inputs, outputs and optimization profiles."""
    profile_count = max(1, getattr(engine, "num_optimization_profiles", 1))
    api = _BindingApi(engine, profile_count) if hasattr(engine, "num_bindings") else _TensorNameApi(engine)
    inputs, outputs, rows = [], [], []
    for index in range(api.tensor_count):
        tensor, is_input = api.read_tensor(index)
        if not is_input:
            outputs.append(tensor)
            continue
        inputs.append(tensor)
        if tensor.needs_range:
            for profile in range(profile_count):
                bounds = [tuple(map(int, bound)) for bound in api.read_range(index, tensor, profile)]
                rows.append(ProfileRow(profile, tensor.name, *bounds))
    return inputs, outputs, sorted(rows, key=lambda row: row.profile)


class _BindingApi:
    """How 8.x reaches inputs and outputs: by the index of a binding. Each profile repeats all bindings."""

    def __init__(self, engine: Any, profile_count: int) -> None:
        self._engine = engine
        self.tensor_count = engine.num_bindings // profile_count

    def read_tensor(self, index: int) -> tuple[TensorRecord, bool]:
        """The tensor, and whether it is an input."""
        engine = self._engine
        is_input = engine.binding_is_input(index)
        tensor = TensorRecord(
            name=engine.get_binding_name(index),
            shape=dims_of(engine.get_binding_shape(index)),
            dtype=dtype_name(engine.get_binding_dtype(index)),
            format=engine.get_binding_format(index).name,
            is_shape_tensor=is_input and engine.is_shape_binding(index),
        )
        return tensor, is_input

    def read_range(self, index: int, tensor: TensorRecord, profile: int) -> Any:
        """An input's min, opt and max in one profile."""
        binding = index + profile * self.tensor_count
        if tensor.is_shape_tensor:
            return self._engine.get_profile_shape_input(profile, binding)
        return self._engine.get_profile_shape(profile, binding)


class _TensorNameApi:
    """How TensorRT 10 and later reach inputs and outputs: by name."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.tensor_count = engine.num_io_tensors

    def read_tensor(self, index: int) -> tuple[TensorRecord, bool]:
        """The tensor, and whether it is an input."""
        engine = self._engine
        name = engine.get_tensor_name(index)
        is_input = engine.get_tensor_mode(name).name == "INPUT"
        tensor = TensorRecord(
            name=name,
            shape=dims_of(engine.get_tensor_shape(name)),
            dtype=dtype_name(engine.get_tensor_dtype(name)),
            format=engine.get_tensor_format(name).name,
            is_shape_tensor=is_input and engine.is_shape_inference_io(name),
        )
        return tensor, is_input

    def read_range(self, index: int, tensor: TensorRecord, profile: int) -> Any:
        """An input's min, opt and max in one profile."""
        # The two methods take their arguments in opposite orders.
        if tensor.is_shape_tensor:
            return self._engine.get_tensor_profile_values(profile, tensor.name)
        return self._engine.get_tensor_profile_shape(tensor.name, profile)
