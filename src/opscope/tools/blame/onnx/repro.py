"""A faulty segment as two small models and their inputs, for a bug report."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.base.errors import OpscopeError, reason
from opscope.base.files import check_output
from opscope.graph.model import Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import new_node, rename_tensors
from opscope.onnx_edit.precision import widen_to_float32
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.data import Data, type_of
from opscope.runtime.inputs.npz import save_samples
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.comparison import Comparison
from opscope.tools.blame.onnx.repro_command import ReproPaths, repro_command
from opscope.tools.blame.onnx.sides import RunChoices
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.search.faulty_segment import FaultySegment, SideCut

_FILES = ("reference.onnx", "candidate.onnx", "inputs.npz")


def check_repro_folder(folder: str, force: bool, input_files: Sequence[str]) -> None:
    """Refuse a folder that cannot be made, or in which files would be overwritten."""
    if os.path.isdir(folder):
        for path in _paths(folder):
            check_output(path, force, input_files)
    elif not folder or os.path.exists(folder):
        raise OpscopeError(f"cannot write into '{folder}': it is not a folder")


def save_segment(segment: FaultySegment, choices: RunChoices, options: BlameOptions) -> str:
    """Write the three files, and return the command that shows their mismatch."""
    paths = _make_folder(options)
    _write_segment(segment, paths)
    return repro_command(paths, choices, options)


def save_failure(comparison: Comparison, choices: RunChoices, options: BlameOptions) -> str:
    """Write both models whole, with the sample on which the candidate fails, and return the command."""
    paths = _make_folder(options)
    inputs: dict[str, Data] = {}
    for compared, path in zip((comparison.reference, comparison.candidate), paths):
        sample = {value: data for value, data in compared.samples[0].items() if value.producer is None}
        cut = cut_between(sample, compared.outputs)
        types = {value: value.type for value in (*cut.inputs, *cut.outputs, *cut.weights)}
        save_draft(draft_model(compared.side.model, cut, types), path, False, True, ())
        inputs = {value.name: sample[value] for value in cut.inputs} | inputs
    save_samples(paths.inputs, [inputs])
    return repro_command(paths, choices, options)


def _make_folder(options: BlameOptions) -> ReproPaths:
    folder = options.repro_folder or ""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise OpscopeError(f"cannot make the folder {folder}: {reason(error)}") from None
    return _paths(folder)


def _write_segment(segment: FaultySegment, paths: ReproPaths) -> None:
    """Inputs and outputs that correspond get the candidate's names in both models."""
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

    save_draft(reference, paths.reference, False, True, ())
    save_draft(candidate, paths.candidate, False, True, ())
    save_samples(paths.inputs, [inputs])


def _paths(folder: str) -> ReproPaths:
    return ReproPaths(*(os.path.join(folder, name) for name in _FILES))


def _draft(part: SideCut) -> Draft:
    """One side's cut as a model, with the types that its inputs and outputs had in the run."""
    side, cut = as_onnx(part.side), part.cut
    outputs = side.unfused.evaluate(cut.outputs, part.inputs, keep=False)
    widens = side.precision == "float32" and side.is_widened  # as one of two files it would be run as stored
    types = {value: value.type for value in cut.weights}
    for value, data in {**part.inputs, **outputs}.items():
        is_declared_container = value.type.name and not isinstance(data, np.ndarray)
        value_type = value.type if is_declared_container else type_of(data)
        dtype = side.widened_from.get(value, value_type.dtype)
        types[value] = replace(
            value_type, dtype="float32" if widens and value in side.widened_from else dtype
        )
    draft = draft_model(side.model, cut, types)
    if widens:
        widen_to_float32(draft.proto)
    return draft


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
