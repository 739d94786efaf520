"""Building a TensorRT engine on trial, and finding the node at which that fails."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opscope.analysis.bisecting import first_failing_node
from opscope.analysis.cuts import cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, no_progress
from opscope.formats.tensorrt.network import network_inputs
from opscope.graph.model import Flaw, Model, Node, Types
from opscope.onnx_edit.draft import Draft, draft_everything, draft_model
from opscope.runtime.data import Data
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.inputs.sizes import GUESSES, larger
from opscope.runtime.tensorrt.parsing import ParserOptions, parse_draft
from opscope.runtime.tensorrt.profile import Profile
from opscope.tools.build.method import BuildOptions, build_plan

_REMEDY = (
    "If a size here depends on data, bound it, or cut the model where it arises. "
    "Else fold constants, or write this part with other operators."
)


def build_flaws(
    model: Model, types: Types, options: ParserOptions, source: InputSource, progress: Progress
) -> list[Flaw]:
    """An error if the model does not build for the range of shapes between two samples."""
    if source.is_generated:
        guesses = GUESSES[0], larger(GUESSES[0])
        known = [
            generate_inputs(model, model.graph.inputs, source.generation, guess).values for guess in guesses
        ]
    else:
        known = list(map(dict, load_user_samples(model, source, model.graph.inputs, lambda _: None)))
    samples = [{value.name: data for value, data in sample.items()} for sample in known]
    message = _build_error(draft_everything(model), options, samples, progress)
    if message is None:
        return []
    remedy = _REMEDY
    if len(samples) > 1 and not _build_error(draft_everything(model), options, samples[:1], no_progress):
        remedy = (
            "It builds for fixed sizes. Build an engine for each, or write this part with other operators."
        )

    messages: dict[Node, str] = {}

    def fails(node: Node) -> bool:
        progress(f"Building up to {node.label}", 0, 1)
        cut = cut_between((), node.writes())
        ends = {value: value.type for value in (*cut.inputs, *cut.weights)}
        ends |= {value: types.of(value) for value in cut.outputs}
        if error := _build_error(draft_model(model, cut, ends), options, samples, no_progress):
            messages[node] = error
        return error is not None

    # A size or a constant is refused as an engine's output, where it is fine inside one.
    roles = find_roles(model.graph)
    node = first_failing_node([node for node in model.graph.nodes if roles[node] is Role.COMPUTE], fails)
    return [Flaw("error", "build_failure", node, messages[node] if node else message, remedy)]


def _build_error(
    draft: Draft, options: ParserOptions, samples: Sequence[Mapping[str, Data]], progress: Progress
) -> str | None:
    """The builder's error. None if it builds, or is a part that the parser refuses as a model of its own."""
    parsed = parse_draft(draft, options)
    if parsed.errors:
        return None
    profile = Profile()
    for tensor in network_inputs(parsed.network):
        if tensor.needs_range:
            arrays = [np.asarray(sample[tensor.name]) for sample in samples]
            sizes = np.array([array.ravel() if tensor.is_shape_tensor else array.shape for array in arrays])
            largest = sizes.max(0).tolist()
            profile.add(tensor.name, sizes.min(0).tolist(), largest, largest)
    try:
        build_plan(parsed, BuildOptions([profile], [], False, None), progress)
    except OpscopeError as error:
        return str(error)
    return None
