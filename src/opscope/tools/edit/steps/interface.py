"""The edits of a model's outputs, unused inputs and names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opscope.analysis.cuts import cut_between
from opscope.analysis.names import resolve
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Model, Node, Value
from opscope.onnx_edit.draft import draft_everything
from opscope.onnx_edit.naming import Names
from opscope.onnx_edit.passes import declarations
from opscope.onnx_edit.rewriter import Rewriter
from opscope.onnx_edit.saving import to_model
from opscope.tools.edit.editor import Editor, all_nodes
from opscope.tools.edit.request import find_nodes, find_values
from opscope.tools.edit.result import EditChange


def change_outputs(editor: Editor, added: Sequence[str], removed: Sequence[str]) -> None:
    """Return more tensors, or fewer."""
    model, graph = editor.model, editor.model.graph
    new = [value for pattern in added for value in find_values(model, pattern)]
    new = [value for value in dict.fromkeys(new) if value not in graph.outputs]
    if nested := [value.name for value in new if value.graph is not graph]:
        raise OpscopeError(f"only a tensor of the main graph can be an output, and not {quote_names(nested)}")
    gone = resolve(removed, [value.name for value in graph.outputs], "output")
    outputs = [value for value in (*graph.outputs, *new) if value.name not in gone]
    if not outputs:
        raise OpscopeError("a model needs at least one output")
    draft = declarations.with_ends(model, graph.inputs, outputs, editor.probe, {}, trusts_file=True)
    if gone:  # the nodes that only they needed go too
        draft = Rewriter(model, draft).finish()
    editor.model = to_model(draft)
    if added:
        names = [value.name for value in new]
        description = quote_names(names, 3) or "they are outputs already"
        editor.record(EditChange("add_outputs", description, names), "keeps shared outputs")
    if gone:
        editor.record(EditChange("remove_outputs", quote_names(gone, 3), gone), "keeps shared outputs")


def remove_inputs(editor: Editor, patterns: Sequence[str]) -> None:
    """Drop inputs that no output depends on."""
    model, graph = editor.model, editor.model.graph
    gone = resolve(patterns, [value.name for value in graph.inputs], "input")
    if needed := [value.name for value in cut_between((), graph.outputs).inputs if value.name in gone]:
        raise OpscopeError(f"the outputs depend on {quote_names(needed)}, so that cannot be removed")
    inputs = [value for value in graph.inputs if value.name not in gone]
    draft = declarations.with_ends(model, inputs, graph.outputs, editor.probe, {}, trusts_file=True)
    change = EditChange("remove_inputs", quote_names(gone, 3), gone)
    editor.add(Rewriter(model, draft).finish(), change, "keeps shared outputs")


def rename(editor: Editor, source: Model, new_names: Mapping[str, str]) -> None:
    """Give tensors or nodes other names."""
    model = editor.model
    values: dict[Value, str] = {}
    node_names: dict[Node, str] = {}
    tensors = {value.name for graph in model.graphs() for value in graph.values()}
    labels = {node.label for node in all_nodes(model)}
    for old, new in new_names.items():
        if old not in tensors | labels and _has_name(source, old):
            raise OpscopeError(f"cannot rename '{old}', as the other edits have removed it")
        resolve([old], dict.fromkeys([*tensors, *labels]), "tensor or node")  # for its check
        is_tensor = old in tensors
        if not is_tensor and old not in labels:
            raise OpscopeError(f"`rename=` takes whole names, and not the glob '{old}'")
        taken = tensors if is_tensor else labels
        if not new or (new in taken and new != old):
            raise OpscopeError(f"cannot rename '{old}' to '{new}', which is {'in use' if new else 'empty'}")
        taken.add(new)
        if is_tensor:
            values |= dict.fromkeys(find_values(model, old), new)
        else:
            node_names |= dict.fromkeys(find_nodes(model, old), new)
    description = ", ".join(f"{old} → {new}" for old, new in new_names.items())
    editor.add(
        draft_everything(model, Names(node_names, values)),
        EditChange("rename", description, list(new_names)),
    )


def _has_name(model: Model, name: str) -> bool:
    has_value = any(value.name == name for graph in model.graphs() for value in graph.values())
    return has_value or any(node.name == name for node in all_nodes(model))
