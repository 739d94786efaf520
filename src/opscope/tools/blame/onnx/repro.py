"""A lead as two small models and their inputs, for a bug report."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from opscope.base.errors import OpscopeError, reason
from opscope.graph.model import Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import new_node, rename_tensors
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.data import Data, type_of
from opscope.runtime.inputs.npz import save_samples
from opscope.runtime.onnx.backend import BackendOptions
from opscope.tools.blame.search.faulty_segment import Excerpt, Lead

FILES = ("reference.onnx", "candidate.onnx", "inputs.npz")


def save_repro(lead: Lead, folder: str) -> str:
    """Corresponding inputs and outputs get the candidate's names in both models."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise OpscopeError(f"cannot make the folder {folder}: {reason(error)}") from None
    theirs, ours = _draft(lead.candidate), _draft(lead.reference)
    inputs: dict[str, Data] = {theirs.names.read[value]: held for value, held in lead.candidate.given.items()}
    shared = {
        ours.names.read[partner]: theirs.names.read[value]
        for value, partner in lead.pairs.items()
        if value in lead.candidate.given and partner in lead.reference.given
    }
    taken = set(theirs.names.written.values())

    def name_for(name: str) -> str:
        return shared.get(name, f"reference/{name}" if name in taken else name)

    rename_tensors(ours.proto.graph, name_for)
    inputs = {name_for(ours.names.read[value]): held for value, held in lead.reference.given.items()} | inputs
    _name_outputs(ours, lead, {value: theirs.names.read[value] for value in lead.candidate.cut.outputs})
    paths = [os.path.join(folder, name) for name in FILES]
    for draft, path in zip((ours, theirs), paths):
        save_draft(draft, path, False, True, ())
    save_samples(paths[2], [inputs])
    return shlex.join(["opscope", "blame", *paths[:2], "--load-inputs", paths[2]])


def _draft(excerpt: Excerpt) -> Draft:
    side, cut = excerpt.party.side, excerpt.cut
    known = {**excerpt.given, **side.observed.evaluate(cut.outputs, excerpt.given, keep=False)}
    types = {value: value.type for value in cut.weights}
    for value, held in known.items():
        seen = value.type if value.type.name and not isinstance(held, np.ndarray) else type_of(held)
        types[value] = replace(seen, dtype=side.stated.get(value, seen.dtype))
    return draft_model(side.model, cut, types)


def _name_outputs(draft: Draft, lead: Lead, names: Mapping[Value, str]) -> None:
    graph = draft.proto.graph
    infos = dict(zip(lead.reference.cut.outputs, graph.output))
    for value, name in names.items():
        if (info := infos.pop(lead.pairs.get(value, value), None)) is None:
            continue
        old = info.name
        if any(given.name == old for given in graph.input):  # the reference does nothing here
            graph.node.append(new_node("Identity", [old], name))
            info.name = name
        else:
            rename_tensors(graph, partial(_swapped, {old: name}))


def _swapped(names: Mapping[str, str], name: str) -> str:
    return names.get(name, name)


def backend_flags(
    simulate: str | None, candidate: BackendOptions, reference: BackendOptions, one_model: bool
) -> str:
    """The flags with which the two saved models are run as these were. The settings are the user's own."""
    backend, providers, optimization = reference.backend, reference.providers, reference.optimization
    if one_model:  # with two files, the reference would be run like the candidate
        is_ort = backend in ("", "onnxruntime")
        if candidate.backend != "onnxruntime":
            backend = backend or "onnxruntime"
        if is_ort and candidate.providers:
            providers = providers or ["cpu"]
        if is_ort:
            optimization = optimization or "disable"
    options = {
        "--simulate": simulate,
        "--backend": None if candidate.backend == "onnxruntime" else candidate.backend,
        "--providers": candidate.providers,
        "--optimization": candidate.optimization,
        "--reference-backend": backend,
        "--reference-providers": providers,
        "--reference-optimization": optimization,
    }
    words: list[str] = []
    for flag, value in options.items():
        if value:
            words += [flag, value] if isinstance(value, str) else [flag, *value]
    return "".join(f" {shlex.quote(word)}" for word in words)
