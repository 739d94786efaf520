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
from opscope.runtime.onnx.backend import BackendOptions, refuse_ort_settings


def check(settings: BackendOptions) -> str:
    refuse_ort_settings(settings)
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
            held if held is None or isinstance(held, list | dict) else np.asarray(held) for held in results
        ]


def compile_draft(draft: Draft, settings: BackendOptions) -> _Executable:
    model = to_model_proto(draft)
    _make_dense(model, draft)
    try:
        if model.functions:  # the evaluator cannot pass attributes on to most operators
            _state_defaults(model)
            model = onnx.inliner.inline_local_functions(model)
        return _Executable(ReferenceEvaluator(model))
    except Exception as error:
        raise RejectedError(_reason(error)) from None


def _make_dense(model: Proto, draft: Draft) -> None:
    """The evaluator's operators cannot compute with sparse weights."""
    names = {tensor.values.name for tensor in model.graph.sparse_initializer}
    del model.graph.sparse_initializer[:]
    for value, name in draft.names.read.items():
        if name in names and isinstance(value.weight, SparseWeight):
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.weight.numpy(), name))
            names.remove(name)


def _state_defaults(model: Proto) -> None:
    """onnx's inliner ignores a function's default attributes, so each call has to give them."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    pending = [node for holder in (model.graph, *model.functions) for node in holder.node]
    while pending:
        node = pending.pop()
        pending += [inner for item in node.attribute for _, graph in graphs_in(item) for inner in graph.node]
        given = {item.name for item in node.attribute}
        unstated = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(item for item in unstated if item.name not in given)


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}"
