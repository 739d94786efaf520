"""A plan: every remedy that may help, ordered by the harm that it removes for its cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opscope.graph.model import Node, Value
from opscope.runtime.data import KnownValues
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.ranking import Suspect
from opscope.tools.repair.building.candidate import CandidateBuilder
from opscope.tools.repair.building.conversion import ConversionBuilder
from opscope.tools.repair.job import Job
from opscope.tools.repair.planning.harm import measure_harms, search_segments
from opscope.tools.repair.planning.ranges import measure_extents
from opscope.tools.repair.planning.restoring import Restorer
from opscope.tools.repair.planning.sites import Site, SiteFinder
from opscope.tools.repair.planning.wide_nodes import HEADROOM, find_wide_nodes, wide_tensors
from opscope.tools.repair.remedy import Remedy, Step
from opscope.tools.repair.trials import Trials

_BASE_COSTS = {"range": 5e-4, "per_channel": 5e-4, "more_bits": 5e-4, "float_activation": 1e-3}
_RESTORE_COST, _RESTORE_FACTOR = 4e-3, 2
_ALL_LAYERS_COST = 0.3
"""What it costs if every layer computes with floats, as a share of the file's size."""
_AMPLIFICATION = 5
"""A segment's error may be this many times that of its rounded tensors. More points to another fault."""
_EXPLAINED = 8
"""So many of the worst segments are examined for a reason."""


def plan_repair(job: Job, builder: CandidateBuilder, trials: Trials, size: int) -> list[Step]:
    """The plan for a candidate of this many bytes."""
    candidate = job.request.candidate
    assert candidate is not None
    search = search_segments(job, trials, candidate)
    if search is None:
        return []
    return _CandidatePlanner(job, builder, trials, search, size).plan()


def required_for_conversion(
    job: Job, builder: ConversionBuilder, samples: Iterator[KnownValues]
) -> list[Step]:
    """The steps that the ranges of the tensors call for, whatever the error is without them."""
    graph = builder.base.graph
    extents = measure_extents(job, graph.outputs, samples)
    return [
        Step(Remedy("float32", reference_nodes=builder.names.labels(nodes), reason=reason), is_required=True)
        for nodes, reason in find_wide_nodes(graph, builder.precision, extents, builder.dtype)
    ]


def plan_conversion(
    job: Job, builder: ConversionBuilder, trials: Trials, model: OnnxSide, size: int
) -> list[Step]:
    """The plan for a converted model that is still too far off."""
    search = search_segments(job, trials, model)
    if search is None:
        return []
    segments, rated = search.segments, []
    boundaries = segments.reference_boundaries()
    for suspect, harm in measure_harms(job, search).items():
        # A tensor is rounded again for a 16-bit reader, so that has to be in float32 too.
        nodes = segments.reference_cut(suspect.results, boundaries).nodes or [
            node for value in suspect.results for node in segments.pairs[value].consumers
        ]
        nodes += [
            inner
            for node in nodes
            for body in node.subgraphs
            for graph in body.walk()
            for inner in graph.nodes
        ]
        nodes = [node for node in nodes if node in builder.precision.convertible]
        if nodes:
            added = sum(value.weight.nbytes for node in nodes for value in node.reads() if value.weight) // 2
            reason = f"rounding changed its result by {suspect.local_error:.2g}"
            remedy = Remedy("float32", reference_nodes=builder.names.labels(nodes), reason=reason)
            rated.append((harm, Step(remedy, added, _RESTORE_COST + added / size)))
    return _in_order(rated)


def _in_order(rated: list[tuple[float, Step]]) -> list[Step]:
    """Sort steps, each given with the harm that it removes. A remedy that stands twice is kept once."""
    steps: dict[Remedy, Step] = {}
    for gain, step in sorted(rated, key=lambda item: (not item[1].is_required, -item[0] / item[1].cost)):
        steps.setdefault(step.remedy, step._replace(gain=gain))
    return list(steps.values())


class _CandidatePlanner:
    """Shares out each segment's harm among the tensors that it rounds. The rest needs restoring."""

    def __init__(
        self, job: Job, builder: CandidateBuilder, trials: Trials, search: CulpritSearch, size: int
    ) -> None:
        self._job = job
        self._builder = builder
        self._trials = trials
        self._search = search
        self._segments = search.segments
        self._size = size
        self._restorer = Restorer(search.segments, builder)
        self._layer_cost = _ALL_LAYERS_COST / max(
            1, sum(node.category == "layer" for node in builder.base.graph.nodes)
        )

    def plan(self) -> list[Step]:
        harms = measure_harms(self._job, self._search)
        rated = list(self._overflow_steps(harms))
        restored = {joint.candidate for _, step in rated for joint in step.remedy.outputs}
        sites_by_node: dict[Node, list[Site]] = {}
        for site in self._sites():
            for node in site.nodes:
                sites_by_node.setdefault(node, []).append(site)

        site_harms: dict[Site, float] = {}
        worst_first = sorted(harms, key=lambda suspect: -harms[suspect])
        for rank, suspect in enumerate(worst_first):
            if suspect.results[0].name in restored:
                continue
            nodes = self._segments.cut(suspect.results).nodes
            sites = list(dict.fromkeys(site for node in nodes for site in sites_by_node.get(node, ())))
            # A weight that differs far more than the result is not the same weight: a factor was folded in.
            for site in sites:
                if (
                    site.error > max(0.1, 4 * _AMPLIFICATION * suspect.local_error)
                    and site.nodes[0] in self._builder.weights
                ):
                    site.options = [
                        option for option in site.options if option.remedy.bounds or not option.error
                    ]
            rounding = sum(site.error**2 for site in sites)
            explained = min(1, _AMPLIFICATION**2 * rounding / max(min(suspect.local_error, 1e3) ** 2, 1e-30))
            left = harms[suspect] * (1 - explained)
            for site in sites if rounding else ():
                harm = harms[suspect] * explained * site.error**2 / rounding
                site_harms[site] = site_harms.get(site, 0) + harm
                left += harm * _share_left(site, len(site.options))
            reason = self._reason(suspect) if rank < _EXPLAINED and explained < 1 else ""
            restoring = self._restoring(suspect.results, reason, nodes)
            rated.append((left, restoring._replace(whole_gain=harms[suspect])))
        for site, harm in site_harms.items():
            rated += self._site_steps(site, harm)
        return _in_order(rated)

    def _sites(self) -> Iterator[Site]:
        if not self._builder.activations and not self._builder.weights:
            return iter(())
        self._job.options.progress("Looking for remedies", 0, 1)
        finder = SiteFinder(self._segments, self._builder)
        poor = finder.with_poor_range()
        return finder.sites(measure_extents(self._job, poor, self._trials.reference_inputs()) if poor else {})

    def _site_steps(self, site: Site, harm: float) -> Iterator[tuple[float, Step]]:
        for number, option in enumerate(site.options):
            gain = harm * (_share_left(site, number) - _share_left(site, number + 1))
            cost = _BASE_COSTS[option.remedy.kind] + option.added_bytes / self._size
            yield gain, Step(option.remedy, option.added_bytes, cost + option.float_layers * self._layer_cost)

    def _restoring(self, results: list[Value], reason: str, nodes: list[Node]) -> Step:
        remedy, added = self._restorer.remedy(results, reason)
        layers = sum(node in self._builder.weights for node in nodes)
        return Step(
            remedy, added, _RESTORE_COST + _RESTORE_FACTOR * (added / self._size + layers * self._layer_cost)
        )

    def _reason(self, suspect: Suspect) -> str:
        reasons = self._search.examine(suspect, self._segments.reference_boundaries()).reasons
        return reasons[0].message if reasons else ""

    def _overflow_steps(self, harms: Mapping[Suspect, float]) -> Iterator[tuple[float, Step]]:
        """Restore in one piece each part whose tensors 16 bits cannot hold, as half of it would not help."""
        segments, job = self._segments, self._job
        narrow = [value for value in segments.pairs if segments.candidate_run.narrow_type(value) == "float16"]
        if not narrow:
            return
        keeps_margin = job.request.is_for_other_samples
        extents = measure_extents(job, segments.comparison.reference.outputs, self._trials.reference_inputs())
        large = {value: extent for value, extent in extents.items() if extent.peak > 1}
        reasons = wide_tensors(large, "float16", HEADROOM if keeps_margin else 1)
        wide = {value for value in narrow if segments.pairs[value] in reasons}
        harm_of = {value: harm for suspect, harm in harms.items() for value in suspect.results}
        for results in self._restorer.regions_around(wide):
            largest = max(
                (segments.pairs[value] for value in wide.intersection(results)),
                key=lambda value: extents[value].peak,
            )
            step = self._restoring(results, reasons[largest], [])
            yield max(harm_of.get(value, 0) for value in results), step._replace(is_required=True)


def _share_left(site: Site, options_taken: int) -> float:
    """How much of a site's harm is left with its first options."""
    if not options_taken or not site.error:
        return 1
    return (site.options[options_taken - 1].error / site.error) ** 2
