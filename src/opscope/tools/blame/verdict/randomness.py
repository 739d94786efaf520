"""Giving both models the same values where they draw random ones."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.analysis.cuts import cut_between
from opscope.graph.model import Node, Value
from opscope.tools.blame.samples.pairing import PairedModel, Pairing, Sample


def pair_random_values(pairing: Pairing) -> dict[Value, Value]:
    """The reference's random tensor for each of the candidate's. Empty if their operators differ."""
    originals, nodes = _random_nodes(pairing.reference), _random_nodes(pairing.candidate)
    if [node.op for node in originals] != [node.op for node in nodes]:
        return {}
    return {node.writes()[0]: original.writes()[0] for original, node in zip(originals, nodes)}


def share_random_values(pairing: Pairing, pairs: dict[Value, Value], sample: Sample) -> None:
    """Make the reference's draws further inputs of both models, where their shapes are equal."""
    reference_draws = pairing.reference.side.evaluate(list(pairs.values()), sample.reference)
    pending = list(pairs)
    while pending:  # one draw may set another's shape, as durations do in speech synthesis
        own = pairing.candidate.side.evaluate(pending, sample.candidate)
        fitting = [value for value in pending if own[value].shape == reference_draws[pairs[value]].shape]
        for value in fitting:
            drawn = sample.reference[pairs[value]] = reference_draws[pairs[value]]
            sample.candidate[value] = drawn.astype(own[value].dtype)
        pending = [value for value in pending if fitting and value not in fitting]


def shared_in_all(pairs: dict[Value, Value], samples: Sequence[Sample]) -> dict[Value, Value]:
    """The pairs that all these samples share. The others are removed, as the search needs equal inputs."""
    shared = {}
    for value, original in pairs.items():
        if all(value in sample.candidate for sample in samples):
            shared[value] = original
            continue
        for sample in samples:
            sample.reference.pop(original, None)
            sample.candidate.pop(value, None)
    return shared


def _random_nodes(paired: PairedModel) -> list[Node]:
    return [node for node in cut_between((), paired.outputs).nodes if node.category == "random"]
