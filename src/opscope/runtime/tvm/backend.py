"""The TVM back end: Relax from ONNX, compiled for the CPU. TVM can crash, so it runs in a child process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import onnx

from opscope.analysis.cuts import cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.saving import to_model_proto
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.onnx.backend import refuse_ort_options
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.options import BackendOptions
from opscope.runtime.worker import Worker

_MAX_SHAPE_LENGTH = 8
"""An integer input with no more elements than this may be a shape."""


def check(options: BackendOptions) -> str:
    """Raise unless TVM is installed and takes these options. Returns a description of the back end."""
    refuse_ort_options(options)
    try:
        return f"TVM {metadata.version('apache-tvm')} on the CPU"
    except metadata.PackageNotFoundError:
        raise OpscopeError('this back end needs the `tvm` extra: pip install "opscope[tvm]"') from None


def compile_draft(draft: Draft, options: BackendOptions) -> _TvmExecutable:
    """Prepare a draft for running. TVM compiles it only when the inputs are known."""
    return _TvmExecutable(read_model(to_model_proto(draft)))


@dataclass(frozen=True, slots=True)
class _TvmExecutable:
    """A model that TVM runs.

    TVM's importer loses track of computed shapes, so each run compiles the model with its own as constants.
    """

    model: Model

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """The model's outputs for these inputs, in order."""
        graph = self.model.graph
        known = {value: feeds[value.name] for value in graph.inputs}
        if not all(isinstance(data, np.ndarray) and not data.dtype.hasobject for data in known.values()):
            raise RunError("TVM takes only numeric tensors")
        constants = self._find_shape_constants(known)
        known |= constants
        remaining = [value for value in dict.fromkeys(graph.outputs) if value not in known]
        if remaining:
            known.update(zip(remaining, self._compute(remaining, known, constants)))
        return [known[value] for value in graph.outputs]

    def _find_shape_constants(self, inputs: KnownValues) -> dict[Value, Data]:
        """The integers and booleans to compile in: short inputs, and all that follows from shapes alone.

        ONNX Runtime computes the latter.
        """
        graph = self.model.graph
        roles = find_roles(graph)
        shape_values = [value for node in graph.nodes if roles[node] is Role.SHAPE for value in node.writes()]
        candidates: dict[Value, Data] = {}
        if shape_values:
            runner = OnnxRunner(self.model, BackendOptions(optimization="disable"))
            candidates |= runner.evaluate(shape_values, inputs)
        for value, array in inputs.items():
            if array.ndim <= 1 and array.size <= _MAX_SHAPE_LENGTH:
                candidates[value] = array
        return {
            value: data
            for value, data in candidates.items()
            if isinstance(data, np.ndarray) and data.dtype.kind in "ib"
        }

    def _compute(self, outputs: list[Value], known: KnownValues, constants: KnownValues) -> list[Data]:
        """Have TVM compute the outputs from the known values. Those in `constants` become initializers."""
        cut = cut_between(known, outputs)
        types = {value: value.type for value in (*cut.outputs, *cut.weights)}
        types |= {value: type_of(known[value]) for value in cut.inputs}
        proto = to_model_proto(draft_model(self.model, cut, types, keep_value_info=False))
        for index, value in reversed(list(enumerate(cut.inputs))):
            if value in constants:
                name = proto.graph.input[index].name
                proto.graph.initializer.append(onnx.numpy_helper.from_array(constants[value], name))
                del proto.graph.input[index]
        arrays = [known[value] for value in cut.inputs if value not in constants]
        return list(_WORKER.call("run", proto.SerializeToString(), arrays))


_WORKER = Worker(f"{__name__}_child", "TVM")
"""All models share it, since importing TVM takes seconds."""
