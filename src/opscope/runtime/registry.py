"""The table of the runtimes that run a format of their own. Any other model goes to ONNX's back ends."""

from __future__ import annotations

from importlib import import_module
from typing import cast

from opscope.graph.model import Model
from opscope.runtime.options import BackendOptions
from opscope.runtime.runner import Runner

RUNTIMES = {
    "tflite": "opscope.runtime.litert",
    "openvino": "opscope.runtime.openvino",
}
"""The folder for each `Model.format`. Its module `runner` has a `NativeRunner` by the name `RUNNER`."""


def has_own_runtime(model: Model) -> bool:
    """Whether a model is run by the runtime of its format, and not by a back end for ONNX."""
    return model.format in RUNTIMES


def make_runner(model: Model, options: BackendOptions) -> Runner:
    """The runner for a model of any format that can be run."""
    if has_own_runtime(model):
        return cast(Runner, import_module(f"{RUNTIMES[model.format]}.runner").RUNNER(model, options))
    from opscope.runtime.onnx.runner import OnnxRunner

    return OnnxRunner(model, options)
