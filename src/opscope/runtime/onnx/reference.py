"""onnx's reference evaluator: slow, in numpy, and independent of ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.inliner
from onnx.reference import ReferenceEvaluator

from opscope.formats.onnx.attributes import graphs_in
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.weights import SparseWeight
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.saving import to_model_proto
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError, RunError
from opscope.runtime.onnx.backend import refuse_ort_options
from opscope.runtime.options import BackendOptions


def check(options: BackendOptions) -> str:
    """Refuse ONNX Runtime's options, and describe what will run."""
    refuse_ort_options(options)
    return f"the reference evaluator of onnx {onnx.__version__}"


@dataclass(frozen=True, slots=True)
class _Executable:
    evaluator: ReferenceEvaluator

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        try:
            with np.errstate(all="ignore"):
                results = list(self.evaluator.run(None, dict(feeds)))
        except Exception as error:  # whatever numpy raised inside an operator
            raise RunError(_reason(error)) from None
        return [
            data if data is None or isinstance(data, list | dict) else np.asarray(data) for data in results
        ]


def compile_draft(draft: Draft, options: BackendOptions) -> _Executable:
    """Make an evaluator for a draft, with all its weights in memory."""
    model = to_model_proto(draft)
    _make_dense(model, draft)
    try:
        if model.functions:  # the evaluator cannot pass attributes on to most operators
            _add_default_attributes(model)
            model = onnx.inliner.inline_local_functions(model)
        return _Executable(ReferenceEvaluator(model))
    except Exception as error:
        raise RejectedError(_reason(error)) from None


def _make_dense(model: Proto, draft: Draft) -> None:
    """Replace sparse weights by dense ones, as the evaluator's operators cannot compute with them."""
    names = {tensor.values.name for tensor in model.graph.sparse_initializer}
    del model.graph.sparse_initializer[:]
    for value, name in draft.names.read.items():
        if name in names and isinstance(value.weight, SparseWeight):
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.weight.numpy(), name))
            names.remove(name)


def _add_default_attributes(model: Proto) -> None:
    """Write each function's default attributes into its calls, as onnx's inliner ignores them."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    pending = [node for body in (model.graph, *model.functions) for node in body.node]
    while pending:
        node = pending.pop()
        pending += [inner for item in node.attribute for _, graph in graphs_in(item) for inner in graph.node]
        stated = {item.name for item in node.attribute}
        function_defaults = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(item for item in function_defaults if item.name not in stated)


def _reason(error: BaseException) -> str:
    """The first line of the innermost exception's message."""
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:400]}"
