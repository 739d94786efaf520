"""The model as far as it has been edited. Each step is a whole model, for the proof to tell them apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, Warn
from opscope.graph.model import Model, Node, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.passes import declarations
from opscope.onnx_edit.saving import to_model
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.onnx.type_probe import probe_types
from opscope.runtime.options import BackendOptions
from opscope.tools.edit.other_sizes import FreedSize
from opscope.tools.edit.result import EditChange

Claim = Literal["changes", "keeps", "keeps shared outputs", "frees"]
"""What a step does to the results. One that `frees` keeps them at the old sizes, and runs at others."""


@dataclass(frozen=True, slots=True)
class Step:
    """The model after one edit."""

    model: Model
    change: EditChange
    claim: Claim = "keeps"
    freed: Sequence[FreedSize] = ()


@dataclass(slots=True)
class Editor:
    """The present model, the steps that have led to it, and what all steps need."""

    model: Model
    options: BackendOptions
    folder: WeightFolder
    progress: Progress
    warn: Warn
    steps: list[Step] = field(default_factory=list)

    def add(self, draft: Draft, change: EditChange, claim: Claim = "keeps") -> None:
        """Go on with the model of a draft."""
        self.model = to_model(draft)
        self.record(change, claim)

    def record(self, change: EditChange, claim: Claim = "keeps") -> None:
        """End a step with the present model."""
        self.steps.append(Step(self.model, change, claim))

    def add_with_new_shapes(self, draft: Draft, change: EditChange) -> None:
        """Add a step that is meant to change the results. Declarations that it outdates are made anew."""
        old_outputs = self.model.graph.outputs
        self.model = to_model(draft)
        types = self.model.dialect.infer_types(self.model, {})
        if any(" is declared " in message for _, message in types.conflicts):
            self.model = to_model(declarations.restated(self.model, self.probe))
        for old, new in zip(old_outputs, self.model.graph.outputs):
            if old.type.name and old.type.name != new.type.name:
                self.warn(f"the output '{new.name}' was {old.type.name}, and is now {new.type.name}")
        self.record(change, "changes")

    def probe(self, values: list[Value]) -> Mapping[Value, ValueType]:
        """The values' types in a run."""
        with suppress(OpscopeError):  # the proof tells of a model that does not run
            return probe_types(OnnxRunner(self.model, self.options), values, ())
        return {}


def all_nodes(model: Model) -> list[Node]:
    """With those of nested graphs and functions."""
    return [node for graph in model.graphs() for node in graph.nodes]
