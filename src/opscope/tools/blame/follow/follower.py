"""Pairing the tensors of the stepped side with those of the other side's recording.

Tensors are paired as long as they agree. Where that ends, `resync` looks for the recorded tensor which, taken
in place of a computed one, makes the following ones agree again. The run goes on from the recorded values, so
that no error is inherited.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opscope.analysis.cuts import enclosing_nodes, sort_nodes
from opscope.base.progress import Progress
from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Node, Value
from opscope.runtime.activations import ActivationCache, MemoryBudget
from opscope.runtime.data import Data
from opscope.runtime.errors import NodeError
from opscope.runtime.metrics import is_float_array
from opscope.tools.blame.comparison import ComparedGraph
from opscope.tools.blame.follow.codes import as_held, as_real
from opscope.tools.blame.follow.index import Option, RecordingIndex
from opscope.tools.blame.follow.resync import Resync

NEAR = 0.3
"""Tensors that are further apart than this are not paired by their values alone."""
EXACT = 1e-5
_MIN_THRESHOLD, _MAX_THRESHOLD = 1e-4, 0.1
_ROUNDING = {"float16": 2e-3, "bfloat16": 2e-2, "int8": 4e-2, "uint8": 4e-2}
"""The error that is to be expected of a tensor which holds real numbers in this type."""
_MAX_UNPAIRED_IN_NOISE = 3
_PATIENCE = 40
"""After so many float tensors without a counterpart, the run is taken to have gone astray."""


class Pair(NamedTuple):
    """A computed tensor's counterpart."""

    option: Option
    error: float
    """It includes what little the tensor has inherited."""


class Follower:
    """Runs the stepped side on its one sample, and finds `pairs`."""

    def __init__(
        self,
        stepped: ComparedGraph,
        index: RecordingIndex,
        output_options: Mapping[Value, Option],
        budget: MemoryBudget,
        progress: Progress,
    ) -> None:
        """`output_options` has the counterparts of those outputs for which they are known."""
        self._stepped = stepped
        self._side = stepped.side
        self._index = index
        self._output_options = output_options
        self._budget = budget
        self._progress = progress
        self.known = ActivationCache(budget, stepped.samples[0])
        """Every tensor that has been computed. A paired one has its counterpart's values."""
        self.pairs: dict[Value, Pair] = {}
        self.failure: Node | None = None
        """The node at which the run fails, even on the recorded values."""
        self._proposals: dict[Value, Pair] = {}
        self._closest: dict[Value, float] = {}
        """For a recorded tensor, the error of the nearest computed one."""
        self._changed: set[Value] = set()
        self._errors: list[float] = []
        floats = filter(is_float_array, index.recording.tensors.values())
        self._rounding = max((_ROUNDING.get(dtype_of(data), 0) for data in floats), default=0)
        self._is_coarse = index.recording.side is not None and index.recording.side.is_calibrated()
        """Whether the recording is of a quantized graph, whose noise is near the size of a fault."""
        if self._is_coarse:
            self._rounding = _ROUNDING["int8"]
        self._sparseness = max(1, len(stepped.graph.nodes) // max(index.count, 1))
        self._resync = Resync(stepped, index, self.known, self._sparseness)

    def follow(self) -> None:
        """Pair tensors up to the outputs, or up to a node that fails."""
        patience = _PATIENCE + 3 * self._sparseness
        # So that nothing that is merely near takes an input's place.
        for data in self._stepped.samples[0].values():
            for distance, option in self._index.nearest(data, 1):
                self._closest[option.value] = distance
        while True:
            is_at_end = self._compute_until_astray(patience)
            self._accept(self._good_proposals())
            lost = self._lost_tensors()
            if is_at_end and not lost and self.failure is None:
                break
            if self._forget_what_inherits():
                continue
            if self._recover(lost):
                self._forget_what_inherits()
            elif is_at_end:
                break
            else:
                patience *= 4
        for value, option in self._output_options.items():
            if value in self.known and value not in self.pairs:
                self.pairs[value] = Pair(option, self._index.error(option, self.real(value)))

    @property
    def threshold(self) -> float:
        """The error up to which a tensor agrees. It follows the noise that most segments have."""
        noise = sorted(error for error in self._errors if error < 1.5 * _MAX_THRESHOLD)[-3:-2]
        return min(_MAX_THRESHOLD, max(_MIN_THRESHOLD, self._rounding, *(4 * error for error in noise)))

    def _compute_until_astray(self, patience: int) -> bool:
        """Compute further tensors and look them up. Returns whether there are no more to compute."""
        self.failure = None
        try:
            return self._compute(self._stepped.outputs, patience)
        except NodeError as error:
            if error.node is None or (
                error.node.graph.owner is None and error.node.graph is not self._stepped.graph
            ):
                raise
            self.failure = [error.node, *enclosing_nodes(error.node.graph)][-1]
        self._compute([value for value in self.failure.reads() if not value.is_stored], patience=10**9)
        return True

    def _compute(self, targets: Sequence[Value], patience: int) -> bool:
        wanted = [value for value in targets if value not in self.known]
        unpaired, threshold = 0, self.threshold
        for stage in self._side.trace(wanted, [self.known], self._budget.stage_bytes, keep_all=True):
            self._progress("Following the recorded tensors", len(self.known), len(self._stepped.graph.nodes))
            for value, held in stage.values.items():
                data = as_real(self._side, value, held)
                pair = self._propose(value, data)
                if is_float_array(data) and data.size > 1:
                    dtype = self._side.narrow_type(value, dtype_of(held)) or dtype_of(held)
                    self._rounding = max(self._rounding, _ROUNDING.get(dtype, 0))
                    unpaired = 0 if pair and pair.error <= threshold else unpaired + 1
            if unpaired > patience and stage.share_done < 1:
                return False
        return True

    def _propose(self, value: Value, data: Data) -> Pair | None:
        """Note the recorded tensor that is nearest to a computed one, if any is near."""
        nearest = self._index.nearest(data)
        limit = min(1.3 * NEAR, 1.5 * nearest[0][0] + EXACT) if nearest else 0
        distances = {option: distance for distance, option in nearest if distance <= limit}
        if value in self._output_options and isinstance(data, np.ndarray):
            distances = {self._output_options[value]: 0}
        # The fingerprint's distance counts too, as it is not ruled by outliers.
        pairs = [
            Pair(option, max(distance, self._index.error(option, data)))
            for option, distance in distances.items()
        ]
        best = min(pairs, key=lambda pair: (pair.error, pair.option.value.name != value.name), default=None)
        if best is None or best.error > (NEAR if is_float_array(data) else 0):
            return None
        self._proposals[value] = best
        self._closest[best.option.value] = min(best.error, self._closest.get(best.option.value, 1))
        return best

    def _good_proposals(self) -> list[Value]:
        """The tensors that agree. In noise, that of an output says little, nor does any after a near one."""
        good = [value for value, pair in self._proposals.items() if self._is_good(value, pair)]
        if not self._is_coarse:
            return good
        proposals = self._proposals.items()
        near = (
            value
            for value, pair in proposals
            if pair.error > self.threshold and self._is_closest(value, pair)
        )
        end = min((value.position for value in near), default=math.inf)
        return [value for value in good if value.position < end and value not in self._output_options]

    def _is_good(self, value: Value, pair: Pair) -> bool:
        return pair.error <= self.threshold and self._is_closest(value, pair)

    def _is_closest(self, value: Value, pair: Pair) -> bool:
        """Whether no other computed tensor is nearer to the recorded one, such as this one plus its bias."""
        return value in self._output_options or pair.error <= 1.001 * self._closest[pair.option.value] + 1e-7

    def _accept(self, values: Iterable[Value]) -> None:
        for value in list(values):
            self._pair(value, self._proposals.pop(value))

    def _pair(self, value: Value, pair: Pair) -> None:
        self.pairs[value] = pair
        self._proposals.pop(value, None)
        self._errors.append(pair.error)
        if pair.error > EXACT:
            self.known[value] = self.recorded_for(value)
            self._changed.add(value)

    def real(self, value: Value) -> Data:
        """A computed tensor as real numbers."""
        return as_real(self._side, value, self.known[value])

    def recorded_for(self, value: Value) -> Data:
        """The counterpart of a paired tensor, as the stepped side would hold it."""
        like = self.known[value]
        return as_held(self._side, value, self._index.read(self.pairs[value].option, like), like)

    def _lost_tensors(self) -> list[Value]:
        """The computed tensors between the paired ones and the outputs, in order."""
        targets = self._stepped.outputs if self.failure is None else self.failure.reads()
        nodes = nodes_back_to(self._is_settled, targets)
        return [
            value
            for node in nodes
            for value in node.writes()
            if value in self.known and not self._is_settled(value)
        ]

    def _is_settled(self, value: Value) -> bool:
        return value in self.pairs or value in self._stepped.samples[0]

    def _forget_what_inherits(self) -> bool:
        """Drop the lost tensors whose operands have been replaced. Returns whether there were any."""
        stale, self._changed = self._changed, set()
        for value in stale:
            self._closest[self.pairs[value].option.value] = 0
        targets = self._stepped.outputs if self.failure is None else self.failure.reads()
        forgotten = False
        for node in nodes_back_to(self._is_settled, targets, through_shapes=True):
            if not stale.isdisjoint(node.reads()):
                for value in node.writes():
                    if value not in self.pairs and value in self.known:
                        stale.add(value)
                        self.known.discard(value)
                        forgotten = True
                        self._drop_proposal(value)
        for pair in self._proposals.values():
            self._closest.setdefault(pair.option.value, pair.error)
        return forgotten

    def _drop_proposal(self, value: Value) -> None:
        pair = self._proposals.pop(value, None)
        if pair and self._closest.get(pair.option.value) == pair.error:
            del self._closest[pair.option.value]

    def _recover(self, lost: list[Value]) -> bool:
        """Pair the lost tensor at which the two sides part. Returns whether one was found."""
        near = [
            value
            for value in lost
            if value in self._proposals and self._is_closest(value, self._proposals[value])
        ]
        is_noisy = self.threshold > 100 * _MIN_THRESHOLD
        if self._is_coarse:  # a fault may lie in a long stretch before the first near tensor
            computed = [value for value in lost if self._varies_as_float(value)]
            is_noisy = bool(near) and near[0] in computed[:_MAX_UNPAIRED_IN_NOISE]
        if near and is_noisy and self._proposals[near[0]].error < NEAR / 2:
            self._accept(near[:1])
            return True
        candidates = lost[: lost.index(near[0]) + 8] if near else lost
        counterparts = {value: pair.option for value, pair in self.pairs.items()}
        errors = {value: pair.error for value, pair in self._proposals.items()}
        found = self._resync.find(
            candidates, lost, counterparts, errors, self._output_options, self.threshold
        )
        if self._index.recording.side is not None:
            end = min((lost.index(value) for value in (*near[:1], *(found or ())[:1])), default=len(lost))
            found = self._first_namesake(lost[:end]) or found
            found = found and self._past_fused_activation(*found)
        if found:
            value, option = found
            self._pair(value, Pair(option, max(self._index.error(option, self.real(value)), 2 * EXACT)))
        else:
            self._accept(near[:1])
        return bool(found or near)

    def _varies_as_float(self, value: Value) -> bool:
        data = self.real(value)
        return is_float_array(data) and data.size > 1 and bool(np.ptp(data))

    def _past_fused_activation(self, value: Value, option: Option) -> tuple[Value, Option]:
        """An activation leaves its own result as it is, so that result also passes for its operand."""
        if len(value.consumers) == 1 and value.consumers[0].category == "activation":
            result, producer = value.consumers[0].writes()[0], option.value.producer
            has_own = any(node.category == "activation" for node in option.value.consumers)
            if producer and not has_own and result in self.known and result not in self.pairs:
                errors = [self._index.error(option, self.real(other)) for other in (result, value)]
                if errors[0] < errors[1]:
                    return result, option
        return value, option

    def _first_namesake(self, lost: list[Value]) -> tuple[Value, Option] | None:
        """Where one fault follows another, no values agree again. But a converter may have kept the names."""
        for value in lost:
            data = self.real(value)
            if is_float_array(data) and value.name and value not in self._output_options:
                options = [option for option in self._index.options(data) if option.value.name == value.name]
                if options:
                    return value, min(options, key=lambda option: self._index.error(option, data))
        return None


def nodes_back_to(
    is_start: Callable[[Value], bool], targets: Iterable[Value], through_shapes: bool = False
) -> list[Node]:
    """The nodes that compute the targets, in order, from the nearest tensors that are starts."""
    nodes: set[Node] = set()
    pending = list(targets)
    for value in pending:  # grows
        node = value.producer
        if node is not None and node not in nodes and not is_start(value):
            nodes.add(node)
            if through_shapes or node.category != "shape":
                pending += node.reads()
    return sort_nodes(nodes)
