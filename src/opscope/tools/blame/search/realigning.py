"""Correcting the alignment where the segments' local errors contradict it, or can refine it."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.analysis.align.alignment import Match
from opscope.graph.dtypes import is_float
from opscope.graph.model import Node, Value
from opscope.tools.blame.search.by_values import align_by_values
from opscope.tools.blame.search.candidate_run import CLEAR_FACTOR, best_counterpart
from opscope.tools.blame.search.local_errors import LocalErrors

_MAX_ROUNDS = 8
_NOISE = 1e-4
"""A local error up to this is no sign of a wrong alignment."""
_GROSS_ERROR = 0.2
_LOOK_BACK = 40
"""How many aligned tensors upstream are searched for an error that a later one cancels."""


def realign(local_errors: LocalErrors) -> None:
    """Correct `Segments.pairs` until nothing changes, and measure the segments that change anew."""
    _Realigner(local_errors).run()


class _Realigner:
    """The corrections to the pairs. Each returns the tensors that it has changed."""

    def __init__(self, local_errors: LocalErrors) -> None:
        self._local_errors = local_errors
        self._segments = local_errors.segments
        self._pairs = self._segments.pairs
        self._tried_without: set[tuple[Value, frozenset[Value]]] = set()
        self._tried_splitting: set[frozenset[Node]] = set()

    def run(self) -> None:
        corrections = (
            self._choose_again,
            self._drop_unusable,
            self._drop_before_bias,
            self._drop_cancelling,
            self._split_long,
        )
        for _ in range(_MAX_ROUNDS):
            before = dict(self._pairs)
            for correct in corrections:
                if changed := correct():
                    self._local_errors.measure(self._segments_touching(changed))
            if self._pairs == before:
                break

    def _choose_again(self) -> list[Value]:
        """Take another of a tensor's possible counterparts where its local error is clearly smaller."""
        changed = []
        for value, counterpart in self._pairs.items():
            measurement = self._local_errors.measurements.get(value)
            if measurement is None:
                continue
            best = best_counterpart(measurement.errors, counterpart)
            if best is not counterpart:
                self._pairs[value] = best
                changed.append(value)
        return changed

    def _drop_unusable(self) -> list[Value]:
        """Drop counterparts of another shape, and sizes or indices that make a segment fail."""
        run = self._segments.candidate_run
        unusable: set[Value] = set()
        for value in self._pairs:
            measurement = self._local_errors.measurements.get(value)
            if measurement is None:
                for operand in self._segments.aligned_inputs(value):
                    if not is_float(run.dtypes.get(operand)) and self._accumulated_error(operand):
                        unusable.add(operand)
            elif measurement.has_wrong_shape and not run.wrong_output_shape:
                unusable.add(value)
        return self._unpair(unusable)

    def _drop_before_bias(self) -> list[Value]:
        """Drop products whose bias an Add applies, where the counterpart's node has that bias inside."""
        dropped: set[Value] = set()
        for value in self._differing():
            add, counterpart = value.producer, self._pairs[value]
            if add is None or add.op != "Add" or not any(operand.is_stored for operand in add.reads()):
                continue
            for operand in self._segments.aligned_inputs(value):
                if self._pairs[operand] is not counterpart or not _has_bias(counterpart.producer):
                    continue
                # A quantized product is followed by the nodes that scale its result.
                nodes = self._segments.main_nodes(self._segments.cut([operand]))
                if nodes and nodes[0].category == "layer" and not _has_bias(nodes[0]):
                    dropped.add(operand)
        return self._unpair(dropped)

    def _drop_cancelling(self) -> list[Value]:
        """Drop tensors whose error a later segment undoes: the models only scale or order otherwise."""
        dropped: set[Value] = set()
        for value in sorted(self._differing(), key=lambda value: value.position):
            if dropped and not dropped.isdisjoint(self._segments.cut([value]).inputs):
                continue  # its error is about to change
            for without in self._sets_to_do_without(value):
                attempt = (value, frozenset(without))
                if attempt in self._tried_without or not without.isdisjoint(dropped):
                    continue
                self._tried_without.add(attempt)
                longer = self._local_errors.try_longer_segment(value, without)
                if longer and CLEAR_FACTOR * min(longer.errors.values()) < self._local_errors.of(value):
                    dropped |= without
                    break
        return self._unpair(dropped)

    def _sets_to_do_without(self, result: Value) -> Iterator[set[Value]]:
        """Ever larger sets of aligned tensors: the nearest upstream that differ, and those on the way."""
        segments, error_of = self._segments, self._local_errors.of
        inputs_of = {result: segments.aligned_inputs(result)}
        matches = segments.alignment.tensors
        if doubtful := {
            value for value in inputs_of[result] if not matches[value].is_sure and error_of(value) > _NOISE
        }:
            yield doubtful

        # Only if the candidate does better by itself may the reference's values not suit it.
        threshold = min(_GROSS_ERROR, max(_NOISE, CLEAR_FACTOR * self._accumulated_error(result)))
        if error_of(result) <= threshold:
            return
        upstream = list(inputs_of[result])
        for value in upstream:  # grows, breadth first
            if len(inputs_of) < _LOOK_BACK:
                operands = segments.aligned_inputs(value)
                inputs_of[value] = [
                    operand for operand in operands if is_float(segments.candidate_run.dtypes.get(operand))
                ]
                upstream += [operand for operand in inputs_of[value] if operand not in upstream]
        differing = [value for value in upstream if error_of(value) > threshold]
        for count in sorted({min(count, len(differing)) for count in (1, 2, 4, _LOOK_BACK)} - {0}):
            without = set(differing[:count])
            for value in sorted(upstream, key=lambda value: value.position):
                if not without.isdisjoint(inputs_of.get(value, ())):
                    without.add(value)
            yield without

    def _split_long(self) -> list[Value]:
        """Split segments that differ and have several computing nodes, at tensors with like values."""
        segments = self._segments
        boundaries = segments.reference_boundaries()
        steps = segments.alignment.candidate.steps
        added = []
        for result in self._differing():
            nodes = segments.cut([result]).nodes
            inner_nodes = [node for node in nodes if node in steps and node is not result.producer]
            if not inner_nodes or frozenset(nodes) in self._tried_splitting:
                continue
            self._tried_splitting.add(frozenset(nodes))
            error = self._local_errors.of(result)
            for value, counterpart in align_by_values(
                segments, result, error, inner_nodes, boundaries
            ).items():
                if value not in self._pairs:
                    segments.alignment.tensors[value] = Match([counterpart], "values", False)
                    segments.candidate_run.errors[value] = {counterpart: error}
                    self._pairs[value] = counterpart
                    added.append(value)
        return added

    def _differing(self) -> list[Value]:
        """The results of the segments whose local error is more than noise."""
        return [value for value in self._pairs if self._local_errors.of(value) > _NOISE]

    def _accumulated_error(self, value: Value) -> float:
        return self._segments.candidate_run.errors[value].get(self._pairs[value], 0)

    def _unpair(self, values: set[Value]) -> list[Value]:
        """Drop these tensors' counterparts, except the outputs'. Returns those that were dropped."""
        dropped = list(values.difference(self._segments.comparison.candidate.outputs))
        for value in dropped:
            del self._pairs[value]
        return dropped

    def _segments_touching(self, changed: list[Value]) -> set[Value]:
        """The results of the segments that start at, end at or pass through these tensors."""
        readers = (node for value in changed for node in (*value.consumers, *value.capturing_nodes))
        return self._segments.results_reached(
            [*changed, *(value for node in readers for value in node.writes())]
        )


def _has_bias(node: Node | None) -> bool:
    """Whether the node is a product or convolution that adds a bias."""
    if node is None or node.category != "layer":
        return False
    return any(node.graph.dialect.float_form(node).operands[2:])
