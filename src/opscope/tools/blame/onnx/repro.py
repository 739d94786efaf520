"""A faulty segment as two small models and their inputs, for a bug report."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opscope.base.errors import OpscopeError, reason
from opscope.base.files import check_output
from opscope.graph.model import Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import new_node, rename_tensors
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.data import type_of
from opscope.runtime.inputs.npz import save_samples
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.onnx.sides import RunChoices
from opscope.tools.blame.search.faulty_segment import FaultySegment, SideCut

_FILES = ("reference.onnx", "candidate.onnx", "inputs.npz")


def check_repro_folder(folder: str, force: bool, input_files: Sequence[str]) -> None:
    """Refuse a folder that cannot be made, or in which files would be overwritten."""
    if os.path.isdir(folder):
        for path in _paths(folder):
            check_output(path, force, input_files)
    elif not folder or os.path.exists(folder):
        raise OpscopeError(f"cannot write into '{folder}': it is not a folder")


def save_repro(segment: FaultySegment, folder: str) -> None:
    """Write the three files. Inputs and outputs that correspond get the candidate's names in both models."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise OpscopeError(f"cannot make the folder {folder}: {reason(error)}") from None
    candidate, reference = _draft(segment.candidate), _draft(segment.reference)
    shared_inputs = {
        reference.names.read[counterpart]: candidate.names.read[value]
        for value, counterpart in segment.boundary_pairs.items()
        if value in segment.candidate.inputs and counterpart in segment.reference.inputs
    }
    taken = set(candidate.names.written.values())

    def new_name(name: str) -> str:
        if name in shared_inputs:
            return shared_inputs[name]
        return f"reference/{name}" if name in taken else name

    rename_tensors(reference.proto.graph, new_name)
    _rename_outputs(
        reference, segment, {value: candidate.names.read[value] for value in segment.candidate.cut.outputs}
    )
    inputs = {new_name(reference.names.read[value]): data for value, data in segment.reference.inputs.items()}
    inputs |= {candidate.names.read[value]: data for value, data in segment.candidate.inputs.items()}

    reference_path, candidate_path, inputs_path = _paths(folder)
    save_draft(reference, reference_path, False, True, ())
    save_draft(candidate, candidate_path, False, True, ())
    save_samples(inputs_path, [inputs])


def repro_command(folder: str, choices: RunChoices) -> str:
    """The command that compares the saved models, and runs them as the originals were run."""
    candidate = choices.candidate
    backend = choices.reference_backend
    providers = choices.reference_providers
    optimization = choices.reference_optimization
    if choices.is_one_model:  # with two files, the reference would by default be run like the candidate
        if backend in (None, "onnxruntime"):
            optimization = optimization or "disable"
            if candidate.providers:
                providers = providers or ["cpu"]
        if candidate.backend != "onnxruntime":
            backend = backend or "onnxruntime"
    reference_path, candidate_path, inputs_path = _paths(folder)
    options = {
        "--load-inputs": inputs_path,
        "--simulate": choices.simulate,
        "--backend": None if candidate.backend == "onnxruntime" else candidate.backend,
        "--providers": candidate.providers,
        "--optimization": candidate.optimization,
        "--reference-backend": backend,
        "--reference-providers": providers,
        "--reference-optimization": optimization,
    }
    words = ["opscope", "blame", reference_path, candidate_path]
    for flag, value in options.items():
        if value and isinstance(value, str):
            words += [flag, value]
        elif value:
            words += [flag, *value]
    return shlex.join(words)


def _paths(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in _FILES]


def _draft(part: SideCut) -> Draft:
    """One side's cut as a model, with the types that its inputs and outputs had in the run."""
    side, cut = as_onnx(part.side), part.cut
    outputs = side.unfused.evaluate(cut.outputs, part.inputs, keep=False)
    types = {value: value.type for value in cut.weights}
    for value, data in {**part.inputs, **outputs}.items():
        is_declared_container = value.type.name and not isinstance(data, np.ndarray)
        value_type = value.type if is_declared_container else type_of(data)
        types[value] = replace(value_type, dtype=side.widened_from.get(value, value_type.dtype))
    return draft_model(side.model, cut, types)


def _rename_outputs(reference: Draft, segment: FaultySegment, names: Mapping[Value, str]) -> None:
    """Give the reference's outputs these names, which are by the candidate's values."""
    graph = reference.proto.graph
    infos = dict(zip(segment.reference.cut.outputs, graph.output))
    for value, name in names.items():
        info = infos.pop(segment.boundary_pairs.get(value, value), None)
        if info is None:
            continue
        if any(
            graph_input.name == info.name for graph_input in graph.input
        ):  # the reference does nothing here
            graph.node.append(new_node("Identity", [info.name], name))
            info.name = name
        else:
            _rename_one(reference, info.name, name)


def _rename_one(draft: Draft, old: str, new: str) -> None:
    rename_tensors(draft.proto.graph, lambda name: new if name == old else name)
