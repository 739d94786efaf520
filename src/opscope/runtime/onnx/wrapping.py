"""An `InferenceSession` that the user has made. Only its inputs and outputs are known."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.onnx import ort_types
from opscope.runtime.onnx.runner import Program
from opscope.runtime.opaque import opaque_model


def is_inference_session(given: object) -> bool:
    """Whether it is ONNX Runtime's. This does not import that."""
    return isinstance(given, getattr(sys.modules.get("onnxruntime"), "InferenceSession", ()))


class WrappedSession:
    """The session as a model and a program."""

    def __init__(self, session: Any) -> None:
        from opscope.runtime.onnx.ort import OrtExecutable

        inputs, outputs = (
            {argument.name: ort_types.parse(argument.type, argument.shape) for argument in arguments}
            for arguments in (
                [*session.get_inputs(), *session.get_overridable_initializers()],
                session.get_outputs(),
            )
        )
        self.model: Model = opaque_model("the session", inputs, outputs)
        graph = self.model.graph
        self.required = graph.inputs[: len(session.get_inputs())]
        """The other inputs are weights that may be overridden."""
        names = {value: value.name for value in self.required}
        self.program = Program(OrtExecutable(session), names, graph.outputs)

    def run(self, outputs: Sequence[Value], known: KnownValues) -> dict[Value, Data]:
        """Compute some of the outputs."""
        weights = {value.name: data for value, data in known.items() if value not in self.program.inputs}
        results = self.program.run(known, weights)
        return {value: results[value] for value in outputs}
