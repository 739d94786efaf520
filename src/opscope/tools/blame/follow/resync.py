"""Finding the recorded tensor which, in place of a computed one, makes the following ones agree again."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opscope.analysis.cuts import ValuesWhere, cut_between
from opscope.analysis.roles import Role, weight_behind
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, is_float_array
from opscope.tools.blame.comparison import ComparedGraph
from opscope.tools.blame.follow.codes import as_held, as_real
from opscope.tools.blame.follow.index import Option, RecordingIndex, error_between

_MAX_TENSORS = 60
_MAX_OPTIONS_IN_ORDER = 6
"""Where the recording is known to be in order, only the next few of a size are tried."""
_MAX_DOWNSTREAM = 200
_MAX_TESTS = 2500
_WINDOW = 14
"""How many nodes are run beyond the first that tells the right tensor from its like in another layer."""
_ROUGH_AGREEMENT = 0.15
_IMPROVEMENT = 4


class _Found(NamedTuple):
    error: float
    value: Value
    option: Option


class Resync:
    """Tries recorded tensors in the place of lost ones, each on the few nodes that follow."""

    def __init__(
        self, stepped: ComparedGraph, index: RecordingIndex, known: KnownValues, sparseness: int
    ) -> None:
        """`sparseness` is the number of the stepped side's nodes for each recorded tensor."""
        self._side = stepped.side
        self._inputs = stepped.samples[0]
        self._index = index
        self._known = known
        self._window_size = _WINDOW + 2 * sparseness
        self._positions = {value: position for position, value in enumerate(index.recording.tensors)}
        self._tried: set[Value] = set()
        self._tests = 0

    def find(
        self,
        candidates: Sequence[Value],
        lost: Sequence[Value],
        counterparts: Mapping[Value, Option],
        errors: Mapping[Value, float],
        output_options: Mapping[Value, Option],
        threshold: float,
    ) -> tuple[Value, Option] | None:
        """The first of the candidates that has a counterpart, and that counterpart.

        Args:
            candidates: The lost tensors to try, in order.
            lost: All tensors that are computed and neither paired nor before a paired one.
            counterparts: Those of the paired tensors.
            errors: For the lost tensors that are near a recorded one, how near.
            output_options: The outputs' counterparts.
            threshold: The error up to which a tensor agrees.
        """
        nodes = list(dict.fromkeys(value.producer for value in lost if value.producer))
        taken = {option.value for option in counterparts.values()}
        best: _Found | None = None
        untried = [value for value in candidates if value not in self._tried and self._may_be_recorded(value)]
        self._tests = 0
        for number, value in enumerate(untried[:_MAX_TENSORS]):
            if self._tests > _MAX_TESTS or (best and number > untried.index(best.value) + 4):
                break
            self._tried.add(value)
            window, telling = self._window(value, nodes, output_options)
            options = self._options(value, counterparts, taken)
            for found in self._test(value, options, window, telling, errors, taken, output_options):
                if found.error <= threshold:
                    return found.value, found.option
                if found.error < (best.error / 2 if best else _ROUGH_AGREEMENT):
                    best = found
        return (best.value, best.option) if best else None

    def _may_be_recorded(self, value: Value) -> bool:
        data = self._known[value]
        if not isinstance(data, np.ndarray) or value.producer is None or data.dtype.kind in "OSUc":
            return False
        return is_float_array(data) or self._side.roles.get(value.producer) is Role.COMPUTE

    def _window(
        self, value: Value, nodes: Sequence[Node], outputs: Mapping[Value, Option]
    ) -> tuple[list[Node], set[Value]]:
        """The next nodes that depend on a tensor, and those of their results that tell whether it is right.

        An activation turns any layer's input into that layer's output. Only a weight or a second operand
        tells the layers apart.
        """
        window: list[Node] = []
        dependent = {value}
        telling: set[Value] = set()
        remaining = self._window_size
        for node in nodes:
            if dependent.isdisjoint(node.reads()):
                continue
            if not remaining or len(window) > 4 * self._window_size:
                break
            window.append(node)
            others = [operand for operand in node.reads() if operand not in dependent]
            dependent.update(node.writes())
            if not telling.isdisjoint(node.reads()) or self._has_own_operand(node, others):
                telling.update(node.writes())
                remaining -= self._side.roles.get(node) is Role.COMPUTE
        return window, telling | dependent.intersection(outputs) - {value}

    def _has_own_operand(self, node: Node, operands: Sequence[Value]) -> bool:
        if node.category in ("layer", "normalization"):
            return True
        for operand in operands:
            data: Data = self._known.get(operand)
            weight = weight_behind(operand)
            if (is_float_array(data) and np.size(data) > 1) or (weight and weight.size > 8):
                return True
        return False

    def _options(self, value: Value, counterparts: Mapping[Value, Option], taken: set[Value]) -> list[Option]:
        """The recorded tensors to try for a lost one, the likeliest first."""
        index, data = self._index, as_real(self._side, value, self._known[value])
        free = [option for option in index.options(data) if option.value not in taken]
        named = [option for option in free if option.value.name == value.name]
        nearest = [option for _, option in index.nearest(data, 2) if option.value not in taken]
        # If this side only has nodes too many, the tensor should be what it is computed from.
        sources = [
            counterparts[source] for source in self._sources(value, counterparts) if source in counterparts
        ]
        same = [option for option in sources if index.recording.tensors[option.value].size == data.size]
        if any(source in self._inputs for source in self._sources(value, counterparts)):
            same += [option for option in index.options(data) if option.value in index.recording.inputs]
        start = max((self._positions[option.value] for option in sources), default=-1)
        free.sort(key=lambda option: (self._positions[option.value] <= start, self._positions[option.value]))
        if index.recording.side is not None:
            free = _nearest_downstream(
                free, [option.value for option in sources] or list(index.recording.inputs)
            )
        elif index.recording.replay is not None:
            free = [*free[:_MAX_OPTIONS_IN_ORDER], *self._of_another_size(data, start, taken)]
        return list(dict.fromkeys([*named, *nearest, *free[:_MAX_OPTIONS_IN_ORDER], *same, *free]))

    def _sources(self, value: Value, counterparts: Mapping[Value, Option]) -> list[Value]:
        """The paired tensors and inputs that a tensor is computed from."""
        return cut_between(ValuesWhere(lambda other: other in counterparts), [value]).inputs

    def _of_another_size(self, data: Array, start: int, taken: set[Value]) -> list[Option]:
        """The next recorded tensors that are a little larger or smaller, for a fault that changes a shape."""
        tensors = self._index.recording.tensors
        options = []
        for value in list(tensors)[start + 1 : start + 1 + 2 * _MAX_OPTIONS_IN_ORDER]:
            other = tensors[value]
            is_alike = other.ndim == data.ndim and is_float_array(other) == is_float_array(data)
            if is_alike and value not in taken and data.size / 2 <= other.size != data.size:
                options.append(Option(value))
        return options[:2]

    def _test(
        self,
        value: Value,
        options: Sequence[Option],
        window: Sequence[Node],
        telling: set[Value],
        errors: Mapping[Value, float],
        taken: set[Value],
        output_options: Mapping[Value, Option],
    ) -> Iterator[_Found]:
        """Yield, for each option, how well the best of the telling tensors agrees with it in place."""
        results = [
            result
            for node in window
            for result in node.writes()
            if result in telling and result in self._known
        ]
        if not options or not results:
            return
        inside, like = set(window), self._known[value]
        cut = cut_between(
            ValuesWhere(lambda other: other in self._known and other.producer not in inside), results
        )
        given = {operand: self._known[operand] for operand in cut.inputs}
        try:
            step = self._side.step(cut, given)
        except FAILURES:
            return
        for option in options:
            self._tests += 1
            recorded = as_held(self._side, value, self._index.read(option, like), like)
            if error_between(recorded, like) < 1e-7:
                continue
            try:
                computed = step(ChainMap({value: recorded}, given))
            except FAILURES:
                continue
            distances = []
            for result, data in computed.items():
                distance = self._distance(
                    result, as_real(self._side, result, data), option, taken, output_options
                )
                if _IMPROVEMENT * distance < errors.get(result, 1):
                    before = as_real(self._side, result, self._known[result])
                    if 2 * distance < self._distance(result, before, option, taken, output_options):
                        distances.append(distance)
            if distances:
                yield _Found(min(distances), value, option)

    def _distance(
        self, value: Value, data: Data, tried: Option, taken: set[Value], outputs: Mapping[Value, Option]
    ) -> float:
        """How far a tensor is from the nearest recorded one. Infinite if that cannot follow from `tried`."""
        if value in outputs and isinstance(data, np.ndarray):
            return self._index.error(outputs[value], data)
        if not is_float_array(data) or data.size < 2:
            return math.inf
        for distance, option in self._index.nearest(data, 1):
            is_in_order = (self._index.recording.replay or self._index.recording.side) is not None
            is_earlier = is_in_order and self._positions[option.value] < self._positions[tried.value]
            if option.value not in taken and option.value is not tried.value and not is_earlier:
                return distance
        return math.inf


def _nearest_downstream(options: Sequence[Option], starts: Sequence[Value]) -> list[Option]:
    """Where the recorded tensors are a graph's, the first few options that follow from these."""
    reached = list(dict.fromkeys(starts))
    ranks = {value: rank for rank, value in enumerate(reached)}
    for value in reached:  # grows
        for result in (result for node in value.consumers for result in node.writes()):
            if result not in ranks and len(ranks) < _MAX_DOWNSTREAM:
                ranks[result] = len(ranks)
                reached.append(result)
    following = [option for option in options if option.value in ranks]
    return sorted(following, key=lambda option: ranks[option.value])[: 4 * _MAX_OPTIONS_IN_ORDER]
