"""The back ends that run ONNX models: their table, and what each must provide."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from opscope.base.errors import OpscopeError
from opscope.onnx_edit.draft import Draft
from opscope.runtime.data import Data
from opscope.runtime.options import BackendOptions

BACKENDS = {"onnxruntime": "onnx.ort", "reference": "onnx.reference", "tvm": "tvm.backend"}
"""Each back end's module under `opscope.runtime`. It has the functions of `Backend`."""


class Executable(Protocol):
    """A compiled model."""

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """Return the model's outputs, in order. Raises `RunError`."""


class Backend(Protocol):
    """The functions of a back end's module."""

    def check(self, options: BackendOptions) -> str:
        """Refuse options that cannot be honoured, and return a description of what will run."""

    def compile_draft(self, draft: Draft, options: BackendOptions) -> Executable:
        """Compile a model. Raises `RejectedError`."""


def backend_for(options: BackendOptions) -> Backend:
    """Import the chosen back end."""
    if options.backend not in BACKENDS:
        raise OpscopeError(f"unknown back end '{options.backend}'. Choose from: {', '.join(BACKENDS)}")
    return cast(Backend, import_module(f"opscope.runtime.{BACKENDS[options.backend]}"))


def refuse_ort_options(options: BackendOptions) -> None:
    """Raise an error if any option of ONNX Runtime is set. The other back ends call this."""
    if options.providers or options.optimization or options.threads or options.custom_ops:
        raise OpscopeError("providers, optimization, threads and custom operators are for ONNX Runtime only")
    logs = options.log_severity is not None or options.log_verbosity is not None
    if options.session_options or options.profile_prefix or options.optimized_path or logs:
        raise OpscopeError("session options, profiles, optimized models and logs are for ONNX Runtime only")
