"""The method of edit: make the `steps`, get their `proof`, and only then write the file."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from opscope.graph.model import Model
from opscope.onnx_edit.draft import draft_everything
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.options import BackendOptions
from opscope.tools.blame.options import BlameOptions
from opscope.tools.check import rules
from opscope.tools.edit.editor import Editor, all_nodes
from opscope.tools.edit.proof import Proof, Prover
from opscope.tools.edit.request import Edits
from opscope.tools.edit.result import Edit, EditChange
from opscope.tools.edit.steps import behaviour, interface, shapes, tidying


class Destination(NamedTuple):
    """Where and how the result is written."""

    path: str
    external_data: bool | None
    """None keeps the weights where the model has them."""
    input_files: Sequence[str]


def edit_model(
    model: Model,
    edits: Edits,
    destination: Destination,
    backend: BackendOptions,
    options: BlameOptions,
    verify: bool,
) -> Edit:
    """Edit a model, and write it unless the proof fails."""
    warnings: list[str] = []
    had_external_data = len(model.dialect.files()) > 1
    with closing(WeightFolder()) as folder:
        editor = Editor(model, backend, folder, options.progress, warnings.append)
        _make_edits(editor, edits)
        mended = tidying.describe_mended([*rules.order_flaws(model), *rules.name_flaws(model)])
        if mended and not edits.fix:
            editor.add(draft_everything(editor.model), EditChange("sort", mended))
        if destination.external_data not in (None, had_external_data):
            where = "beside the model, all but tiny ones" if destination.external_data else "inside the model"
            editor.record(EditChange("external_data", f"the weights are {where}"))
        if not editor.steps:
            editor.add(draft_everything(model), EditChange("sort", "the nodes are in order already"))

        gc.collect()  # the models between rounds of edits are cyclic garbage, and the proof needs the room
        steps = editor.steps
        proof = Prover(backend, options).prove(model, steps) if verify else Proof(None)
        result = Edit(
            path=destination.path,
            written=proof.verified is not False,
            changes=[step.change for step in steps],
            verified=proof.verified,
            error=proof.error,
            changed_by=proof.changed_by,
            at_fault=proof.at_fault,
            samples=proof.samples,
            node_count=len(all_nodes(editor.model)),
            source_node_count=len(all_nodes(model)),
            file_size=None,
            data_path=None,
            notes=proof.notes,
            warnings=warnings,
        )
        if result.written:
            options.progress(f"Writing {destination.path}", 0, 1)
            external = had_external_data if destination.external_data is None else destination.external_data
            saved = save_draft(
                draft_everything(editor.model), destination.path, external, True, destination.input_files
            )
            result.file_size, result.data_path = saved.size + saved.data_size, saved.data_path
            if saved.data_path and destination.external_data is False:
                warnings.append(f"the weights are too large for one file, so they are in {saved.data_path}")
    return result


def _make_edits(editor: Editor, edits: Edits) -> None:
    """In an order in which the user's names still hold for each."""
    source = editor.model
    if edits.set_attribute:
        behaviour.set_attributes(editor, edits.set_attribute)
    if edits.replace_weight:
        behaviour.replace_weights(editor, edits.replace_weight)
    if edits.bound:
        behaviour.bound(editor, edits.bound)
    if edits.bypass:
        behaviour.bypass(editor, source, edits.bypass)
    if edits.add_outputs or edits.remove_outputs:
        interface.change_outputs(editor, edits.add_outputs, edits.remove_outputs)
    if edits.remove_inputs:
        interface.remove_inputs(editor, edits.remove_inputs)
    if edits.input_shapes:
        shapes.change_shapes(editor, edits.input_shapes)
    if edits.fix:
        tidying.fix(editor)
    if edits.opset is not None:
        tidying.change_opset(editor, edits.opset)
    if edits.fold_constants:
        tidying.fold(editor)
    if edits.remove_dead:
        tidying.remove_dead(editor, "remove_dead")
    if edits.rename:
        interface.rename(editor, source, edits.rename)
