"""Telling when saved tensors cannot say which node is to blame."""

from __future__ import annotations

import numpy as np

from opscope.analysis.roles import Role
from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.metrics import is_float_array
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.follow.search import FollowingSearch

_ROUNDING = 0.03
_ADVICE = "Give the inputs that they were made from with `load_inputs=`."


def other_inputs_note(search: FollowingSearch) -> str | None:
    """A note in place of culprits, for saved tensors that are only outputs or that differ from the start."""
    if not search.recording.any_layout or search.recording.side is not None:
        return None
    outputs = set(search.stepped.outputs)
    inner = [value for value in search.recording.tensors if value not in search.recording.outputs]
    input_names = {value.name for value in search.stepped.samples[0]}
    # Saved inputs have been compared with the given ones.
    has_inputs = input_names <= {value.name for value in inner}
    if all(value.name in input_names for value in inner):
        note = "Only the outputs are saved, so no node can be named: save inner tensors too."
        is_far_off = all(search.pairs[value].error > 0.5 for value in outputs if value in search.pairs)
        if is_far_off and not has_inputs:
            note += f" They are so far off that they may have been made from other inputs. {_ADVICE}"
        return note
    if has_inputs:
        return None
    if outputs.issuperset(search.pairs):
        return f"No saved tensor agrees, so they were made from other inputs or another model. {_ADVICE}"
    for suspect in search.suspects:
        result = suspect.results[0]
        is_first = suspect.local_error > _ROUNDING and _reads_unconfirmed_input(search, result)
        if is_first and not _is_rescaled(search.results[result], search.recorded(result)):
            return (
                f"The saved tensors differ from the very first one, {result.name}. So they were made from "
                f"other inputs, unless that node itself is wrong. {_ADVICE}"
            )
    return None


def _reads_unconfirmed_input(search: FollowingSearch, result: Value) -> bool:
    """Whether a segment reads an input whose values no saved tensor has shown to be right."""
    side, cut = search.stepped.side, search.cut([result])
    readers = {node for node in cut.nodes if side.roles.get(node) is Role.COMPUTE}
    inputs = [
        value
        for value in cut.inputs
        if value in search.stepped.samples[0] and not readers.isdisjoint(value.consumers)
    ]
    confirmed: set[Value] = set()
    for other, pair in search.pairs.items():
        is_earlier = (
            other.producer
            and side.roles.get(other.producer) is Role.COMPUTE
            and other.position < result.position
        )
        if is_earlier and pair.error < _ROUNDING and is_float_array(search.follower.known[other]):
            confirmed.update(search.cut([other]).inputs)
    return any(value not in confirmed for value in inputs)


def _is_rescaled(computed: Data, recorded: Data) -> bool:
    """Whether each channel is the other's, scaled and shifted, which other inputs would not make it."""
    if computed.shape != recorded.shape or not is_float_array(computed):
        return False
    for axis in range(computed.ndim):
        rows = [
            np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1).astype(np.float64)
            for data in (computed, recorded)
        ]
        if rows[0].shape[1] < 8:
            continue
        ours, theirs = (side - side.mean(axis=1, keepdims=True) for side in rows)
        factors = (ours * theirs).sum(axis=1) / np.square(ours).sum(axis=1).clip(1e-30)
        if error_between(theirs, ours * factors[:, None]) < _ROUNDING:
            return True
    return False
