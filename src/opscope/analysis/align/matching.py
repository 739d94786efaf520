"""Pairing the steps of a reference with those of a candidate, whose precision and fusions may differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from opscope.analysis.align.compute_graph import ComputeGraph, Step, step_label
from opscope.analysis.align.propagation import NeighbourhoodHashes, Propagator, pairs_by_unique_key
from opscope.graph.model import Value

_Direction = Callable[[Step], list[Step]]
"""Gives a step's neighbours upstream, or downstream."""

# Of the names that both graphs have, the share whose two steps have the same operator.
_MIN_NAME_AGREEMENT = 0.6
"""Below this, names count for nothing."""
_SURE_NAME_AGREEMENT = 0.98
"""Above this a name is enough. Otherwise the two steps' neighbours must be alike too."""

_MAX_PROPOSALS = 64
"""The limit on proposals from one shared tensor. A mask that feeds every layer tells none of them apart."""
_MIN_SCORE = -0.5
_OUTPUT_BONUS = 3
_SIMILARITY_HOPS = 4
_MIN_WEIGHT_CORRELATION = 0.85

_MAX_GAP_STEPS = 48
"""How many unpaired steps of each graph are searched for a pair beyond a gap."""
_MIN_GAP_SIMILARITY = 0.6
_DISTINCTIVE_CATEGORIES = ("layer", "activation", "normalization", "pooling")
"""Beyond a gap, steps of these categories are paired as long as nothing speaks against it."""


class ConversionMatcher(Propagator[Step]):
    """Pairs the steps of two compute graphs. Call `match`, and then read the attributes.

    Attributes:
        partners: Each paired step's partner, both ways round.
        value_partners: The same for the inputs, and for the results of paired steps.
        paired_by_name: The candidate's steps that were paired by a name.
    """

    rescore_margin = 0.01

    def __init__(self, reference: ComputeGraph, candidate: ComputeGraph) -> None:
        super().__init__()
        self.partners: dict[Step, Step] = {}
        self.value_partners: dict[Value, Value] = {}
        self.paired_by_name: set[Step] = set()
        self._reference = reference
        self._candidate = candidate
        self._pairs: list[tuple[Step, Step]] = []
        self._hashes = NeighbourhoodHashes[Step](step_label, _upstream, _downstream)

    def match(self, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]) -> None:
        """Pair all the steps that can be. `inputs` and `outputs` map the candidate's to the reference's."""
        self.value_partners |= inputs
        self.value_partners |= {reference: candidate for candidate, reference in inputs.items()}
        self._pair_by_names(_node_name)
        self._pair_by_names(_result_name)
        self._pair_by_weights()

        for candidate_input, reference_input in inputs.items():
            self._propose_consumers(reference_input, candidate_input)
        for candidate_output, reference_output in outputs.items():
            self._propose_producers(reference_output, candidate_output)
        for reference, candidate in self._pairs:
            self.propose_neighbours(reference, candidate)
        self.propagate()

        for candidate_input, reference_input in inputs.items():
            references = self._reference.consumers(reference_input)
            candidates = self._candidate.consumers(candidate_input)
            self._cross_gap(references, candidates, _downstream)
        for reference, candidate in self._pairs:  # the list grows as gaps are crossed
            self._cross_gap(reference.consumers, candidate.consumers, _downstream)
            self._cross_gap(reference.producers, candidate.producers, _upstream)

    def unpaired_sharing_weights(self) -> list[tuple[Step, Step]]:
        """Pairs of unpaired steps that are alone in reading some weight, in the candidate's order."""

        def fingerprinted_steps(graph: ComputeGraph) -> list[tuple[Hashable, Step]]:
            steps = self._unpaired(graph.steps.values())
            return [(key, step) for step in steps for key in graph.weight_fingerprints(step)]

        return pairs_by_unique_key(fingerprinted_steps(self._reference), fingerprinted_steps(self._candidate))

    def is_paired(self, vertex: Step) -> bool:
        return vertex in self.partners

    def pair(self, reference: Step, candidate: Step) -> None:
        self.partners[reference] = candidate
        self.partners[candidate] = reference
        self._pairs.append((reference, candidate))
        for reference_output, candidate_output in zip(reference.node.outputs, candidate.node.outputs):
            if reference_output and candidate_output:
                self.value_partners[reference_output] = candidate_output
                self.value_partners[candidate_output] = reference_output

    def propose_neighbours(self, reference: Step, candidate: Step) -> None:
        self._propose_among(reference.producers, candidate.producers)
        for reference_output, candidate_output in zip(reference.node.outputs, candidate.node.outputs):
            if reference_output and candidate_output:
                self._propose_consumers(reference_output, candidate_output)

    def is_enough(self, score: float) -> bool:
        return score > _MIN_SCORE

    def score(self, reference: Step, candidate: Step) -> float:
        # The reference's sources and users, if the two steps are partners. None where there is no pair yet.
        expected_sources = [self.value_partners.get(source) for source in candidate.sources]
        expected_users = [self.partners.get(user) for user in candidate.consumers]
        upstream = _overlap(expected_sources, reference.sources)
        downstream = _overlap(expected_users, reference.consumers)

        conflicts = sum(source is not None and source not in reference.sources for source in expected_sources)
        if not downstream and any(expected_users):
            conflicts += 1
        if reference.node.category == "math" and len(reference.sources) != len(candidate.sources):
            conflicts += 1  # adding a bias is not adding a residual

        # Agreement on one side is the main evidence, and agreement on both adds a little.
        score = 3 * max(upstream, downstream) + min(upstream, downstream) - 1.5 * conflicts
        for user, expected in zip(candidate.consumers, expected_users):
            if expected is not None and _operand_indices(reference, expected) == _operand_indices(
                candidate, user
            ):
                score += 0.2  # tells apart the two operands of one user
                break
        return score + self._similarity(reference, candidate)

    def _similarity(self, reference: Step, candidate: Step) -> float:
        """How alike two steps, their surroundings and their weights are. This depends on no other pair."""
        similarity = 0.3 * self._hashes.hops_alike(reference, candidate, _SIMILARITY_HOPS)
        if self._hashes.are_alike(reference, candidate, 0):
            similarity += 0.3
        correlations = self._weight_correlations(reference, candidate)
        if not correlations:
            return similarity
        if max(correlations) > _MIN_WEIGHT_CORRELATION:
            return similarity + 1.5
        return similarity - 0.5

    def _weight_correlations(self, reference: Step, candidate: Step) -> list[float]:
        """The correlation of each two weights of the steps that have the same size."""
        correlations = []
        for reference_size, reference_head in self._reference.normalized_weights(reference):
            for candidate_size, candidate_head in self._candidate.normalized_weights(candidate):
                if reference_size == candidate_size and len(reference_head) == len(candidate_head):
                    correlations.append(float(reference_head @ candidate_head))
        return correlations

    def _unpaired(self, steps: Iterable[Step]) -> list[Step]:
        """Those of the steps that have no partner, each once."""
        return [step for step in dict.fromkeys(steps) if step not in self.partners]

    def _pair_by_names(self, name_of: Callable[[ComputeGraph, Step], str]) -> None:
        """Pair the steps that have the same name and operator.

        Exporters number their names, so an equal name may be chance. Most must agree for any to count.
        """

        def named_steps(graph: ComputeGraph) -> list[tuple[str | None, Step]]:
            return [(name_of(graph, step) or None, step) for step in graph.steps.values()]

        same_name = pairs_by_unique_key(named_steps(self._reference), named_steps(self._candidate))
        same_op = [
            (reference, candidate) for reference, candidate in same_name if reference.op == candidate.op
        ]
        if len(same_op) < _MIN_NAME_AGREEMENT * len(same_name):
            return
        names_suffice = len(same_op) > _SURE_NAME_AGREEMENT * len(same_name)
        for reference, candidate in same_op:
            if reference in self.partners or candidate in self.partners:
                continue
            if names_suffice or self._have_like_neighbours(reference, candidate):
                self.pair(reference, candidate)
                self.paired_by_name.add(candidate)

    def _have_like_neighbours(self, reference: Step, candidate: Step) -> bool:
        return all(self._hashes.are_alike(reference, candidate, hops) for hops in (1, -1))

    def _pair_by_weights(self) -> None:
        for reference, candidate in self.unpaired_sharing_weights():
            if (
                reference.op == candidate.op
                and reference not in self.partners
                and candidate not in self.partners
            ):
                self.pair(reference, candidate)

    def _propose_consumers(self, reference_value: Value, candidate_value: Value) -> None:
        self._propose_among(
            self._reference.consumers(reference_value), self._candidate.consumers(candidate_value)
        )

    def _propose_producers(self, reference_output: Value, candidate_output: Value) -> None:
        """Propose the steps that make two corresponding outputs of the graphs."""
        reference_node = self._reference.source(reference_output).producer
        candidate_node = self._candidate.source(candidate_output).producer
        if reference_node in self._reference.steps and candidate_node in self._candidate.steps:
            reference = self._reference.steps[reference_node]
            candidate = self._candidate.steps[candidate_node]
            self._propose_among([reference], [candidate], bonus=_OUTPUT_BONUS)

    def _propose_among(
        self, references: Iterable[Step], candidates: Iterable[Step], bonus: float = 0
    ) -> None:
        """Propose each two unpaired steps that have the same operator, unless there are too many such."""
        references = self._unpaired(references)
        if not references:
            return
        candidates = self._unpaired(candidates)[: _MAX_PROPOSALS + 1]
        for candidate in candidates:
            same_op_references = [step for step in references if step.op == candidate.op]
            same_op_candidates = [step for step in candidates if step.op == candidate.op]
            proposal_count = len(same_op_references) * len(same_op_candidates)
            if proposal_count > _MAX_PROPOSALS:
                continue
            candidate_index = same_op_candidates.index(candidate)
            for reference_index, reference in enumerate(same_op_references):
                # Siblings wait for better evidence. Failing that, the files' order decides.
                penalty = 0.02 * abs(reference_index - candidate_index)
                if proposal_count > 1:
                    penalty += 1.5
                self.propose(reference, candidate, bonus - penalty)

    def _cross_gap(
        self, references: Sequence[Step], candidates: Sequence[Step], direction: _Direction
    ) -> None:
        """Pair the nearest like steps beyond a point where the graphs differ, and propagate from them.

        Such a gap is left by a fused or a missing node.
        """
        if not (self._unpaired(references) and self._unpaired(candidates)):
            return
        best_pair = self._most_similar_pair(
            self._nearest_unpaired(references, direction), self._nearest_unpaired(candidates, direction)
        )
        if best_pair is not None:
            self.pair(*best_pair)
            self.propose_neighbours(*best_pair)
            self.propagate()

    def _most_similar_pair(self, references: list[Step], candidates: list[Step]) -> tuple[Step, Step] | None:
        """The most similar two steps of one operator, if any are similar enough. Nearer ones score more."""
        scores: dict[tuple[Step, Step], float] = {}
        for reference_index, reference in enumerate(references):
            min_similarity = _MIN_GAP_SIMILARITY
            if reference.node.category in _DISTINCTIVE_CATEGORIES:
                min_similarity = 0
            for candidate_index, candidate in enumerate(candidates):
                if reference.op != candidate.op:
                    continue
                similarity = self._similarity(reference, candidate)
                if similarity >= min_similarity:
                    scores[reference, candidate] = similarity - 0.02 * (reference_index + candidate_index)
        return max(scores, key=lambda pair: scores[pair], default=None)

    def _nearest_unpaired(self, start: Sequence[Step], direction: _Direction) -> list[Step]:
        """The unpaired steps that are reached from `start` through other such steps, nearest first."""
        steps = self._unpaired(start)
        for step in steps:  # the list grows during the loop
            if len(steps) >= _MAX_GAP_STEPS:
                break
            steps += [neighbour for neighbour in self._unpaired(direction(step)) if neighbour not in steps]
        return steps[:_MAX_GAP_STEPS]


def _upstream(step: Step) -> list[Step]:
    return step.producers


def _downstream(step: Step) -> list[Step]:
    return step.consumers


def _node_name(graph: ComputeGraph, step: Step) -> str:
    return step.node.name


def _result_name(graph: ComputeGraph, step: Step) -> str:
    return graph.result(step.node.writes()[0]).name


def _overlap(expected: Sequence[object], actual: Sequence[object]) -> float:
    """How many of the expected items are there, as a share of the longer list."""
    return sum(item in actual for item in expected) / max(len(actual), len(expected), 1)


def _operand_indices(step: Step, user: Step) -> list[int]:
    """Which of the user's operands come from the step."""
    return [index for index, source in enumerate(user.sources) if source.producer is step.node]
