"""Setting up an IBuilderConfig, in each version of TensorRT."""

from __future__ import annotations

import re
import warnings
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.formats.tensorrt.bindings import Trt, require_choice_of_precision, take_errors, version_of

_MAGIC_BYTES = 4


def is_strongly_typed(trt: Trt, network: Any) -> bool:
    """Whether each layer is computed in the type that the network gives it."""
    flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    return flag is not None and bool(network.get_flag(flag))


def enable_fp16(trt: Trt, network: Any, config: Any) -> None:
    """Let the builder choose float16."""
    require_choice_of_precision(trt)
    if is_strongly_typed(trt, network):
        raise OpscopeError("a strongly typed network keeps its own types, so it does not go with `fp16=True`")
    config.set_flag(trt.BuilderFlag.FP16)


def allow_quantized_layers(trt: Trt, network: Any, config: Any) -> None:
    """Before TensorRT 10, the builder refuses Quantize and Dequantize layers unless int8 is turned on."""
    if trt.__version__.startswith(("8.", "9.")) and not is_strongly_typed(trt, network):
        config.set_flag(trt.BuilderFlag.INT8)


class TimingCache:
    """The times of the tactics that earlier builds have tried. It must outlive the build."""

    def __init__(self, trt: Trt, config: Any, content: bytes, name: str) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # RTX's does nothing
            self._cache = config.create_timing_cache(b"")
            self._empty = bytes(self._cache.serialize())
            if content:
                # TensorRT takes any other file for an empty cache, and we would then write over it.
                if content[:_MAGIC_BYTES] != self._empty[:_MAGIC_BYTES]:
                    raise OpscopeError(f"{name} exists, and is not a timing cache")
                self._cache = config.create_timing_cache(content)
            if self._cache is None or not config.set_timing_cache(self._cache, False):
                raise OpscopeError(
                    f"the timing cache {name} is for another GPU or version: {take_errors(trt)}"
                )

    def content(self) -> bytes | None:
        """The cache as a file. None if it holds no times."""
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            content = bytes(self._cache.serialize())
        return None if content == self._empty else content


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
