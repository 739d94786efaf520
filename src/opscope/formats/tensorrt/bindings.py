"""TensorRT's Python bindings, and what differs between 8.6, 10, 11 and TensorRT-RTX.

`builder_bindings` and `engine_bindings` have the rest. Features are probed where they can be, as RTX
counts its versions from 1 again.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opscope.base.errors import OpscopeError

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
_loaded_plugins: set[tuple[str, str]] = set()


@dataclass(slots=True)
class LogSettings:
    """What of TensorRT's log is printed."""

    verbosity: int = 0
    """At 1, all but its verbose messages, and at 2, all."""


log_settings = LogSettings()


def installed() -> str | None:
    """The name of the module to use, or None if there is none.

    That is the one that the user chose, else one that is already imported, else classic TensorRT before RTX.
    """
    if chosen := os.environ.get(_MODULE_VARIABLE):
        if chosen not in _MODULES:
            raise OpscopeError(f"${_MODULE_VARIABLE} must be one of: {', '.join(_MODULES)}")
        return chosen
    for name in _MODULES:
        if hasattr(sys.modules.get(name), "Builder"):
            return name
    with _without_working_folder():
        for name in _MODULES:
            spec = None if name in sys.modules else find_spec(name)
            if spec is not None and spec.origin is not None:  # a plain folder of that name has none
                return name
    return None


@contextmanager
def _without_working_folder() -> Iterator[None]:
    """Keep a user's own `tensorrt` folder or file from being imported for the package."""
    path = sys.path
    sys.path = [entry for entry in path if entry not in ("", os.getcwd())]
    try:
        yield
    finally:
        sys.path = path


def load_tensorrt() -> Trt:
    """Import TensorRT, or raise an error that says what to install."""
    name = installed()
    if name is None:
        raise OpscopeError("this needs TensorRT: pip install tensorrt-rtx (which needs no GPU), or tensorrt")
    try:
        with _without_working_folder():
            trt = import_module(name)
    except (ImportError, OSError) as error:
        raise OpscopeError(f"{name} cannot be imported: {error}") from None
    if not hasattr(trt, "Builder"):
        raise OpscopeError(f"what is imported as {name} is not TensorRT: {trt!r}")
    return trt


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
            """Keeps errors, and prints what `log_settings` asks for."""

            def __init__(self) -> None:
                trt.ILogger.__init__(self)
                self.errors: list[str] = []

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    self.errors.append(message)
                is_verbose = severity == trt.ILogger.Severity.VERBOSE
                if log_settings.verbosity > is_verbose:
                    print(f"TensorRT: {message!r}", file=sys.stderr)  # it may hold a model's names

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
        if (trt.__name__, path) in _loaded_plugins:
            continue
        registry = trt.get_plugin_registry()
        count_before = _count_plugins(registry)
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise OpscopeError(f"cannot load the plugin library: {error}") from None
        # The registry also refuses a library whose plugins have just registered themselves.
        is_refused = hasattr(library, "setLoggerFinder") and registry.load_library(path) is None
        if is_refused and _count_plugins(registry) == count_before:
            raise OpscopeError(f"TensorRT refuses the plugin library {path}: {take_errors(trt)}")
        _loaded_plugins.add((trt.__name__, path))


def _count_plugins(registry: Any) -> int:
    creators = registry.all_creators if hasattr(registry, "all_creators") else registry.plugin_creator_list
    return len(creators or ())


def create_network(trt: Trt, strongly_typed: bool) -> tuple[Any, Any]:
    """Create a builder, and an empty network."""
    flags = network_flags(trt, strongly_typed)
    try:
        builder = trt.Builder(logger_of(trt))
    except (TypeError, RuntimeError):  # what pybind11 makes of a null pointer
        raise OpscopeError(
            f"{version_of(trt)} did not start: {take_errors(trt)}. "
            f"With no GPU, install tensorrt-rtx and set {_MODULE_VARIABLE}=tensorrt_rtx"
        ) from None
    return builder, builder.create_network(flags)


def network_flags(trt: Trt, strongly_typed: bool) -> int:
    """The flags for a new network. Unless `strongly_typed` is set, they are trtexec's defaults."""
    available = trt.NetworkDefinitionCreationFlag.__members__
    flags = 0
    if "EXPLICIT_BATCH" in available:  # 8 and 9 need it, and 10 ignores it
        flags |= 1 << int(available["EXPLICIT_BATCH"])
    if strongly_typed or not _can_choose_precision(trt):
        if "STRONGLY_TYPED" not in available:
            raise OpscopeError(f"{version_of(trt)} is too old for `strongly_typed=True`")
        flags |= 1 << int(available["STRONGLY_TYPED"])
    return flags


def require_choice_of_precision(trt: Trt) -> None:
    """Raise an error if this version takes the types only from the model."""
    if not _can_choose_precision(trt):
        raise OpscopeError(
            f"{version_of(trt)} keeps the model's own types, so convert the model to float16 instead: "
            "`opscope repair MODEL --to float16 -o half.onnx`"
        )


def _can_choose_precision(trt: Trt) -> bool:
    """Whether the builder may pick types for the layers. If not, every network is strongly typed."""
    return hasattr(trt.BuilderFlag, "FP16")


def create_parser(trt: Trt, network: Any, flags: Iterable[str], plugin_instancenorm: bool) -> Any:
    """Create an ONNX parser. `flags` are names from OnnxParserFlag, in either case."""
    parser = trt.OnnxParser(network, logger_of(trt))
    available = getattr(getattr(trt, "OnnxParserFlag", None), "__members__", {})
    for flag in flags:
        if flag.upper() not in available:
            raise OpscopeError(
                f"unknown parser flag '{flag}'. {version_of(trt)} has: {', '.join(available) or 'none'}"
            )
        parser.set_flag(available[flag.upper()])
    if plugin_instancenorm:
        parser.clear_flag(trt.OnnxParserFlag.NATIVE_INSTANCENORM)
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
