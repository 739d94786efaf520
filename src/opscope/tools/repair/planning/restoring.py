"""The remedy of last resort: segments taken from the reference."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from opscope.analysis.cuts import cut_between
from opscope.graph.model import Node, Value
from opscope.runtime.data import type_of
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.search.segments import Segments
from opscope.tools.repair.building.builder import Builder
from opscope.tools.repair.remedy import Joint, Remedy


class Restorer:
    """Makes the remedies that restore segments."""

    def __init__(self, segments: Segments, builder: Builder) -> None:
        self._segments = segments
        self._builder = builder
        self._pairs = segments.comparison.input_pairs | segments.pairs
        # Several tensors of the candidate may stand for one of the reference. The earliest is the most exact.
        self._earliest: dict[Value, Value] = {}
        for value in sorted(self._pairs, key=lambda value: value.position):
            self._earliest.setdefault(self._pairs[value], value)

    def remedy(self, results: Sequence[Value], reason: str) -> tuple[Remedy, int]:
        """The remedy that has these tensors computed by the reference's nodes, and the bytes that it adds."""
        segments, builder = self._segments, self._builder
        own = set(results)
        replaced = {self._pairs[value] for value in results if self._earliest[self._pairs[value]] in own}
        cut = cut_between(self._earliest.keys() - replaced, [self._pairs[value] for value in results])
        candidate_cut = segments.cut(results)
        reference_nodes = list(filter(segments.comparison.reference.side.varies, cut.nodes))
        remedy = Remedy(
            "restore",
            builder.names.labels(segments.main_nodes(candidate_cut)[:1]),
            builder.reference_names.labels(reference_nodes),
            inputs=tuple(
                self._joint(self._earliest[value]) for value in cut.inputs if value in self._earliest
            ),
            outputs=tuple(map(self._joint, results)),
            reason=reason,
        )
        nodes = set(candidate_cut.nodes)
        freed = [value for value in _weights_in(candidate_cut.nodes) if nodes.issuperset(value.consumers)]
        return remedy, max(0, _bytes_of(_weights_in(cut.nodes)) - _bytes_of(freed))

    def regions_around(self, wide: Collection[Value]) -> Iterator[list[Value]]:
        """The results of the segments that make or read tensors which their type cannot hold, in groups."""
        pairs, seen = self._segments.pairs, set()
        for start in sorted(wide, key=lambda value: value.position):
            if start in seen:
                continue
            region = [start]
            seen.add(start)
            for value in region:  # grows
                others = (
                    [other for other in self._segments.aligned_inputs(value) if other in wide]
                    if value in pairs
                    else []
                )
                if value in wide or value not in pairs:
                    readers = (*value.consumers, *value.capturing_nodes)
                    others += [
                        output for node in readers if node.category != "shape" for output in node.writes()
                    ]
                region += [other for other in dict.fromkeys(others) if other not in seen]
                seen.update(others)
            yield sorted((value for value in region if value in pairs), key=lambda value: value.position)

    def _joint(self, value: Value) -> Joint:
        """A tensor of the candidate and the reference's, with the types that they have in the files."""
        segments, counterpart = self._segments, self._pairs[value]
        reference = as_onnx(segments.comparison.reference.side)
        candidate = as_onnx(segments.comparison.candidate.side)
        traced_type = type_of(segments.reference_trace[0].get(counterpart))
        dtype = (
            candidate.widened_from.get(value) or segments.candidate_run.dtypes.get(value) or value.type.dtype
        )
        reference_dtype = reference.widened_from.get(counterpart)
        if reference_dtype is None and traced_type.is_tensor:
            reference_dtype = traced_type.dtype
        return Joint(value.name, counterpart.name, dtype, reference_dtype)


def _weights_in(nodes: Sequence[Node]) -> set[Value]:
    return {value for node in nodes for value in node.reads() if value.weight is not None}


def _bytes_of(weights: Collection[Value]) -> int:
    return sum(value.weight.nbytes for value in weights if value.weight)
