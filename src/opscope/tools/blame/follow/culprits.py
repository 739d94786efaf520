"""From the following search to the culprits in the result, each with its module and its lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from opscope.analysis.cuts import Cut
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Model, Node, Overlay, Value
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.metrics import is_float_array
from opscope.runtime.native.adapted import AdaptedSide
from opscope.runtime.recording import Place
from opscope.tools.blame.follow.converted import ConvertedPart, converted_part, converted_reasons
from opscope.tools.blame.follow.evidence import Evidence
from opscope.tools.blame.follow.follower import EXACT
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.follow.other_inputs import other_inputs_note
from opscope.tools.blame.follow.program import PlacedReason, ProgramPart, part_after, part_before
from opscope.tools.blame.follow.reasons import find_reasons
from opscope.tools.blame.follow.search import FollowingSearch
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit, Reason
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.blame.search.ranking import RankLimits, Suspect, min_effect
from opscope.tools.blame.verdict.judging import Verdict


def add_followed_culprits(result: Blame, pairing: Pairing, verdict: Verdict, options: BlameOptions) -> None:
    """Search the worst sample, and add all that is found to the result. On a match, only count the pairs."""
    failure = verdict.tally.failure
    sample = verdict.first_sample
    if failure:
        sample = failure.sample
    elif verdict.shown:
        sample = verdict.shown[0].sample
    if failure and isinstance(pairing.candidate.side, AdaptedSide):  # so it cannot be recorded
        if failure.error.node is not None:
            _add_failing_node(result, failure.error.node, pairing.candidate.side.native.model)
        return
    with closing(MemoryBudget(options.memory_bytes)) as budget:
        search = FollowingSearch(pairing, sample, budget, options.progress)
        search.measure_segments()
        result.alignment = _count_alignment(search)
        if not failure and not verdict.shown:
            return
        result.searched_samples = [sample.number]
        if note := other_inputs_note(search):
            result.notes.append(note)
            return
        describer = _Describer(search)
        if search.follower.failure:
            culprits = [describer.failure(search.follower.failure)]
        else:
            culprits = _ranked_culprits(result, search, describer, verdict, options)
        result.culprits = [culprit for culprit, _ in culprits]
        focus = [node for _, node in culprits[:1]]
        result._picture = PictureMaker(partial(Picture, describer.drawn_model, _overlays(culprits), focus))


def _add_failing_node(result: Blame, node: Node, model: Model) -> None:
    labels = unique_labels(model, [node])
    reason = Reason("failure", f"{node.label} fails where the reference runs")
    culprit = Culprit(labels, [node.op], math.inf, math.inf, labels, [reason], ModulePaths().of(node), [])
    result.culprits = [culprit]
    result._picture = PictureMaker(partial(Picture, model, _overlays([(culprit, node)]), [node]))


def _ranked_culprits(
    result: Blame, search: FollowingSearch, describer: _Describer, verdict: Verdict, options: BlameOptions
) -> list[tuple[Culprit, Node]]:
    expected, actual = verdict.expected[:1], verdict.actual[:1]
    measure = verdict.measure.with_centred_logits(expected, actual)
    if verdict.tally.failure:  # the masks are of other samples
        measure = replace(measure, masks=())
    limits = RankLimits(options.max_culprits, min_effect(measure, expected, actual, verdict.tally.error))
    ranked = search.rank(measure, limits)
    effects = {value: search.effect_of_rounding(value, measure) for value in search.rounded_inputs}
    at_inputs = [
        describer.rounded_input(value, measure.as_error(effect))
        for value, effect in effects.items()
        if effect >= limits.min_effect and value.consumers
    ]
    if not ranked and search.suspects:
        ranked = sorted(search.suspects, key=lambda suspect: -suspect.local_error)[:1]
    elif not ranked and not at_inputs:
        note = f"No segment differs by more than {EXACT:g} when every tensor is observed."
        if verdict.tally.error > 100 * EXACT and not verdict.fails_as_written:
            note += " So an optimization in the runtime causes the mismatch."
        result.notes.append(note)
    others = [suspect for suspect in search.suspects if suspect not in ranked]
    result.other_segments = len(others)
    if others:
        result.other_effect = measure.as_error(search.effect_of(others))
    culprits = [describer.suspect(suspect, measure.as_error(suspect.effect or 0)) for suspect in ranked]
    return sorted([*culprits, *at_inputs], key=lambda entry: -entry[0].effect)[: options.max_culprits]


class _Describer:
    """Describes segments by names. A module's recording tells their place better than an export does."""

    def __init__(self, search: FollowingSearch) -> None:
        self._search = search
        self._side = search.stepped.side
        self._paired = {pair.option.value for pair in search.pairs.values()} | search.recording.inputs.keys()
        self._modules = ModulePaths()
        self._converted = search.recording.side
        self.drawn_model = self._side.model
        """The one whose nodes the culprits name."""
        if self._converted is not None and search.steps_reference:
            self.drawn_model = self._converted.model

    def suspect(self, suspect: Suspect, effect: float) -> tuple[Culprit, Node]:
        """The culprit for a ranked segment, and its main node."""
        search, result = self._search, suspect.results[0]
        cut = search.cut(suspect.results)
        part = None
        if search.recording.steps:
            counterparts = [search.pairs[value].option.value for value in suspect.results]
            part = part_before(search.recording, counterparts, self._paired, self._counterparts(cut))
        computed, recorded = search.results[result], search.recorded(result)
        narrow = self._side.narrow_type(result, dtype_of(computed))
        if search.steps_reference:
            narrow = dtype_of(recorded) if dtype_of(recorded) in ("bfloat16", "float16") else None
        nodes = self._search.main_nodes(cut)
        evidence = Evidence(
            self._side,
            cut,
            nodes,
            part,
            self._own_part(cut),
            computed,
            recorded,
            narrow,
            search.steps_reference,
        )
        reasons = find_reasons(evidence)
        if self._converted is None:
            return self._culprit(evidence, reasons, suspect.local_error, effect)
        counterparts = [search.pairs[value].option.value for value in suspect.results]
        converted = converted_part(self._converted, counterparts, self._paired, self._counterparts(cut))
        reasons = [*map(PlacedReason, converted_reasons(evidence, converted)), *reasons]
        culprit, _ = self._culprit(evidence, reasons, suspect.local_error, effect)
        return self._with_both_sides(culprit, evidence, converted)

    def _with_both_sides(
        self, culprit: Culprit, evidence: Evidence, part: ConvertedPart
    ) -> tuple[Culprit, Node]:
        """The culprit with the converted model's nodes, where it had only that model's tensors."""
        labels, ops = unique_labels(part.side.model, part.nodes), [node.op for node in part.nodes]
        if not evidence.is_reference or not labels:
            culprit = replace(culprit, reference_nodes=labels or culprit.nodes, _reference_ops=ops)
            return culprit, evidence.main_nodes[0]
        return replace(culprit, nodes=labels, ops=ops, _reference_ops=culprit.ops), part.nodes[0]

    def rounded_input(self, value: Value, effect: float) -> tuple[Culprit, Node]:
        """The culprit for an input's quantization, and a node that reads the input."""
        exact, rounded = self._search.rounded_inputs[value], self._search.stepped.samples[0][value]
        spans = [f"{data.min():.3g} to {data.max():.3g}" for data in (exact, rounded)]
        reason = Reason(
            "clipping", f"quantized, its values of {spans[0]} become {spans[1]}. Was it made for such data?"
        )
        readers = unique_labels(self._side.model, value.consumers[:1])
        culprit = Culprit(
            [value.name], ["input"], error_between(exact, rounded), effect, readers, [reason], "", []
        )
        drawn = self.drawn_model.graph
        return culprit, value.consumers[0] if drawn is value.graph else drawn.nodes[0]

    def failure(self, failing: Node) -> tuple[Culprit, Node]:
        """The culprit for a node that fails on the recorded values."""
        search = self._search
        cut = search.cut_of({failing})
        # A Reshape keeps the elements, so it is paired even where it gives them the wrong shape.
        reshapes = [
            value.producer for value in cut.inputs if value.producer and value.producer.category == "layout"
        ]
        if reshapes:
            cut = search.cut_of({failing, *reshapes})
        inputs = [
            value for value in self._counterparts(cut) if is_float_array(search.recording.tensors[value])
        ]
        part = part_after(search.recording, inputs, self._paired) if search.recording.steps else None
        nodes = [failing, *(node for node in self._search.main_nodes(cut) if node is not failing)]
        evidence = Evidence(
            self._side, cut, nodes, part, self._own_part(cut), None, None, None, search.steps_reference
        )
        reasons = [reason for reason in find_reasons(evidence) if reason.reason.kind.startswith("frozen")]
        reasons.append(PlacedReason(Reason("failure", f"{failing.label} fails where the reference runs")))
        return self._culprit(evidence, reasons, math.inf, math.inf)

    def _culprit(
        self, evidence: Evidence, reasons: Sequence[PlacedReason], local_error: float, effect: float
    ) -> tuple[Culprit, Node]:
        nodes, part = evidence.main_nodes, evidence.part
        labels = unique_labels(self._side.model, nodes)
        if part is not None:
            other_nodes = sorted(part.nodes, key=lambda node: node is not part.main)
            other_labels = [node.label for node in other_nodes]
            if not other_labels and part.following:
                other_labels = [part.following.label]
        else:
            other_labels = [self._search.pairs[value].option.value.name for value in evidence.cut.outputs]
        place = next((reason.place for reason in reasons if reason.place), None) or self._place(evidence)
        # A ScriptModule shows neither a module nor lines, but its export may.
        if place is not None and (place.module or place.frames or evidence.own_part):
            module, source = place.module, [str(frame) for frame in place.frames]
        else:
            module, source = self._exported_place(nodes[0], is_from_module=part is not None)
        culprit = Culprit(
            nodes=labels,
            ops=[node.op for node in nodes],
            local_error=local_error,
            effect=effect,
            reference_nodes=labels if evidence.is_reference else other_labels or labels,
            reasons=[reason.reason for reason in reasons],
            module=module,
            source=source,
            _is_from_module=part is not None or evidence.own_part is not None,
        )
        return culprit, nodes[0]

    def _place(self, evidence: Evidence) -> Place | None:
        part, own = evidence.part, evidence.own_part
        if own is not None and own.main is not None:
            lacks_an_operator = (
                part
                and part.main
                and part.main.op not in {node.op for node in own.nodes}
                and own.main.op in {node.op for node in part.nodes}
            )
            if not lacks_an_operator:
                return own.place_of(own.main)
        if part is None:
            return None
        if not part.nodes and self._exported_place(evidence.main_nodes[0], is_from_module=True)[0]:
            return None  # the module has no operator for it, and the export knows where it came from
        return part.place_of(part.main or part.following)

    def _exported_place(self, node: Node, is_from_module: bool) -> tuple[str, list[str]]:
        """The module and the lines that the file records for a node."""
        module, source = self._modules.of(node), list(node.graph.dialect.source(node))
        if not is_from_module:
            return module, source
        scope = node.graph.dialect.scope(node) or node.name.split("/")[1:-1]
        path = ""
        for name in scope:  # the TorchScript exporter repeats a list's name: `layers/layers.0`
            repeated = name.rpartition(".")[0]
            path = f"{path.removesuffix(repeated).rstrip('.') if repeated else path}.{name}".lstrip(".")
        return path, [line for line in reversed(source) if "/torch/" not in line.replace("\\", "/")]

    def _counterparts(self, cut: Cut) -> list[Value]:
        search = self._search
        found = [search.pairs[value].option.value for value in cut.inputs if value in search.pairs]
        names = {value.name for value in cut.inputs if value not in search.pairs}
        return found + [value for value in search.recording.inputs if value.name in names]

    def _own_part(self, cut: Cut) -> ProgramPart | None:
        own = self._search.own_recording
        if own is None:
            return None
        return ProgramPart(own, cut.nodes, max((value.position for value in cut.inputs), default=-1), None)


def _count_alignment(search: FollowingSearch) -> AlignmentCounts:
    side, known = search.stepped.side, search.follower.known
    computed = [value for value in known if value.producer and side.varies(value.producer)]
    by_name = sum(pair.option.value.name == value.name for value, pair in search.pairs.items())
    sizes = [len(search.main_nodes(search.cut(suspect.results))) for suspect in search.suspects]
    return AlignmentCounts(
        tensors=len(computed),
        aligned=len(search.pairs),
        by_name=by_name,
        by_structure=0,
        by_values=len(search.pairs) - by_name,
        largest_segment=max(sizes, default=0),
        recorded=len(search.recording.tensors),
        recorded_aligned=len({pair.option.value for pair in search.pairs.values()}),
        transposed=len({pair.option.value for pair in search.pairs.values() if pair.option.axes}),
    )


def _overlays(culprits: Sequence[tuple[Culprit, Node]]) -> list[Overlay]:
    remarks = {
        node: "; ".join([*(reason.message for reason in culprit.reasons), *culprit.source[:1]])
        for culprit, node in culprits
    }
    effects = {node: culprit.effect for culprit, node in culprits}
    local_errors = {node: culprit.local_error for culprit, node in culprits}
    return [
        Overlay(
            "Effect",
            effects,
            "max",
            "error",
            note="The error at the outputs that a segment causes alone.",
            remarks=remarks,
        ),
        Overlay(
            "Local error",
            local_errors,
            "max",
            "error",
            note="Of each culprit's result, given the other side's values.",
        ),
    ]
