"""The edits that keep a model's interface and its results."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.base.errors import quote_names
from opscope.graph.model import Flaw, Model
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import draft_everything
from opscope.onnx_edit.passes import declarations, opset
from opscope.onnx_edit.rewriter import Rewriter
from opscope.onnx_edit.saving import to_model
from opscope.render.numbers import plural
from opscope.tools.check import rules
from opscope.tools.edit.editor import Editor, all_nodes
from opscope.tools.edit.folding import fold_once
from opscope.tools.edit.result import EditChange

_MENDED = {
    "unsorted": "sorted the nodes",
    "duplicate_name": "made the names unique",
    "shadowed_name": "made the names unique",
    "not_standard": "declared what the standard asks for",
}
_MAX_FOLDING_ROUNDS = 12
_OLDEST_REFUSED_IR = 11
"""Up to 10, every runtime of today takes a model's IR version."""


def fix(editor: Editor) -> None:
    """Apply check's safe remedies. Any draft is sorted, has unique names, and adds what old files omit."""
    model = editor.model
    types = model.dialect.infer_types(model, {})
    untidy = [*rules.order_flaws(model), *rules.name_flaws(model), *model.dialect.flaws(model, types)]
    if words := describe_mended(untidy):
        editor.add(draft_everything(model), EditChange("fix", words))
    if any(flaw.kind in ("dead_node", "unused_weight") for flaw in rules.usage_flaws(model)):
        remove_dead(editor, "fix")
    model = editor.model
    draft = declarations.restated(model, editor.probe)
    outputs = zip(model.graph.outputs, to_model(draft).graph.outputs)
    renewed = [old.name for old, new in outputs if _is_outdated(model, old.type, new.type)]
    if renewed or any(flaw.edit_flags for flaw in rules.shape_conflicts(types)):
        editor.add(draft, EditChange("fix", "declared the types that are inferred", renewed))
    if (version := editor.model.origin.ir_version) >= _OLDEST_REFUSED_IR:
        draft = declarations.with_oldest_ir(editor.model)
        if draft.proto.ir_version != version:
            editor.add(draft, EditChange("fix", f"IR version from {version} to {draft.proto.ir_version}"))
    if not any(step.change.kind == "fix" for step in editor.steps):
        editor.record(EditChange("fix", "nothing to mend"))


def describe_mended(flaws: Sequence[Flaw]) -> str:
    """Words for those of the flaws that any draft mends."""
    return ", ".join(
        dict.fromkeys(_MENDED[flaw.kind] for flaw in flaws if flaw.edit_flags and flaw.kind in _MENDED)
    )


def change_opset(editor: Editor, version: int) -> None:
    """Convert to another version of the standard operator set."""
    editor.progress("Changing the opset", 0, 1)
    model = editor.model
    description = f"from {model.opsets.get('', model.opsets.get('ai.onnx'))} to {version}"
    if model.functions:
        description += f", with {plural(len(model.functions), 'function')} inlined"
    editor.add(opset.with_opset(model, version), EditChange("opset", description))


def fold(editor: Editor) -> None:
    """Fold constants in rounds, as a folded shape lets inference find more."""
    source = editor.model
    for number in range(_MAX_FOLDING_ROUNDS):
        editor.progress("Folding constants", number, number + 2)
        draft, may_reveal_more = fold_once(editor.model, editor.options, editor.folder)
        if draft is not None:
            editor.model = to_model(draft)
        if not may_reveal_more:
            break
    before, after = (len(all_nodes(model)) for model in (source, editor.model))
    editor.record(
        EditChange(
            "fold_constants", f"{plural(before - after, 'node')} fewer" if before > after else "no node fewer"
        )
    )
    kept = {value.name for value in editor.model.graph.weights}
    overridable = source.dialect.overridable_weights(source.graph) if source.origin.ir_version >= 4 else []
    if lost := [value.name for value in overridable if value.name not in kept]:
        editor.warn(f"these weights were also inputs, and are folded away: {quote_names(lost, 3)}")


def remove_dead(editor: Editor, kind: str) -> None:
    """Remove the nodes and weights that no output needs."""
    source = editor.model
    editor.model = to_model(Rewriter(source, draft_everything(source)).finish())
    counts = [
        (
            len(all_nodes(model)),
            sum(value.producer is None for graph in model.graphs() for value in graph.weights),
        )
        for model in (source, editor.model)
    ]
    dead_nodes, weights = (before - after for before, after in zip(*counts))
    parts = [plural(*count) for count in ((dead_nodes, "dead node"), (weights, "unused weight")) if count[0]]
    description = f"removed {' and '.join(parts) or 'nothing'}"
    editor.record(EditChange(kind, description))


def _is_outdated(model: Model, declared: ValueType, inferred: ValueType) -> bool:
    """Whether an output's declared sizes claim what inference does not bear out."""
    if declared.shape is None or inferred.shape is None or len(declared.shape) != len(inferred.shape):
        return declared != inferred
    symbols = {dim for value in model.graph.inputs for dim in value.type.shape or ()}
    return any(
        new is not None and old != new and (isinstance(old, int) or old in symbols) and old is not None
        for old, new in zip(declared.shape, inferred.shape)
    )
