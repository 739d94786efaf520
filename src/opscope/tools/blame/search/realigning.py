"""Measuring all segments, and correcting the alignment where the values contradict it or can refine it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from opscope.analysis.align.alignment import Match
from opscope.analysis.cuts import cut_between
from opscope.graph.dtypes import dtype_of, is_float
from opscope.graph.model import Value
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import MASKED, Array
from opscope.tools.blame.comparison import shelf_of
from opscope.tools.blame.search.segments import CLEARLY, Segments, best_option

_ROUNDS = 8
_NOISE = 1e-4
_GROSS = 0.2
_LOOK_BACK = 40
"""How many aligned tensors upstream are searched for an error that a later one cancels."""
_SKETCH = 256
_NEAR = 0.05


def settle(segments: Segments) -> None:
    segments.measure(segments.pairs)
    tried: set[object] = set()
    for _ in range(_ROUNDS):
        before = dict(segments.pairs)
        for correct in (_choose_again, _drop_unfit, _drop_cancelling, _split):
            if changed := correct(segments, tried):
                segments.measure(_affected(segments, changed))
        if segments.pairs == before:
            break


def _choose_again(segments: Segments, tried: set[object]) -> list[Value]:
    changed = []
    for value, partner in segments.pairs.items():
        if (
            value in segments.locals
            and (best := best_option(segments.locals[value].errors, partner)) is not partner
        ):
            segments.pairs[value] = best
            changed.append(value)
    return changed


def _drop_unfit(segments: Segments, tried: set[object]) -> list[Value]:
    """Counterparts of another shape, and sizes or indices that make a segment fail."""
    unfit: set[Value] = set()
    for value in segments.pairs:
        local = segments.locals.get(value)
        if local is None:
            given = [v for v in segments.cut([value]).inputs if v in segments.pairs]
            unfit |= {v for v in given if not is_float(segments.dtypes.get(v)) and _inherited(segments, v)}
        elif local.misshapen and not segments.reshaped:
            unfit.add(value)
    return _unpair(segments, unfit)


def _drop_cancelling(segments: Segments, tried: set[object]) -> list[Value]:
    """An error that a later segment undoes is none: the two models only scale or order things differently."""
    dropped: set[Value] = set()
    for value in sorted(
        (value for value in segments.pairs if segments.error(value) > _NOISE),
        key=lambda value: value.position,
    ):
        if dropped and not dropped.isdisjoint(segments.cut([value]).inputs):
            continue  # its error is about to change
        for window in _windows(segments, value):
            if (key := (value, frozenset(window))) in tried or not window.isdisjoint(dropped):
                continue
            tried.add(key)
            local = segments.trial([value], window).get(value)
            if local is not None and CLEARLY * min(local.errors.values()) < segments.error(value):
                dropped |= window
                break
    return _unpair(segments, dropped)


def _windows(segments: Segments, value: Value) -> Iterator[set[Value]]:
    """Ever more aligned tensors to do without: the nearest that are off, and those on the way from them."""

    def feeders(found: Value) -> list[Value]:
        return [given for given in segments.cut([found]).inputs if given in segments.pairs]

    feeding = {value: feeders(value)}
    matches = segments.alignment.tensors
    if doubtful := {v for v in feeding[value] if not matches[v].sure and segments.error(v) > _NOISE}:
        yield doubtful
    # If the candidate does better by itself, the reference's values do not suit it.
    least = min(_GROSS, max(_NOISE, CLEARLY * _inherited(segments, value)))
    if segments.error(value) <= least:
        return
    upstream = list(feeding[value])
    for found in upstream:
        if len(feeding) < _LOOK_BACK:
            feeding[found] = [v for v in feeders(found) if is_float(segments.dtypes.get(v))]
            upstream += [given for given in feeding[found] if given not in upstream]
    off = [found for found in upstream if segments.error(found) > least]
    for count in sorted({min(count, len(off)) for count in (1, 2, 4, _LOOK_BACK)} - {0}):
        window = set(off[:count])
        for found in sorted(upstream, key=lambda value: value.position):
            if not window.isdisjoint(feeding.get(found, ())):
                window.add(found)
        yield window


def _split(segments: Segments, tried: set[object]) -> list[Value]:
    """Inside a long segment that differs, tensors are aligned by their values."""
    added = []
    partners = segments.partners()
    steps = segments.alignment.second.steps
    for value in [value for value in segments.pairs if segments.error(value) > _NOISE]:
        cut = segments.cut([value])
        own = [node for node in cut.nodes if node in steps and node is not value.producer]
        if not own or (key := frozenset(cut.nodes)) in tried:
            continue
        tried.add(key)
        ours = [
            v
            for n in segments.reference_cut([value], partners).nodes
            for v in n.writes()
            if v not in partners
        ]
        sketches = [(v, *sketch) for v in ours if (sketch := _sketch(segments.truth[0].get(v)))]
        inner = {segments.alignment.second.result(v) for node in own for v in node.writes()} - {value}
        for found, partner in _nearest(segments, value, inner, sketches).items() if sketches else ():
            if found not in segments.pairs:
                segments.alignment.tensors[found] = Match([partner], "values", False)
                segments.inherited[found] = {partner: segments.error(value)}
                segments.pairs[found] = partner
                added.append(found)
    return added


def _nearest(
    segments: Segments, value: Value, inner: set[Value], sketches: list[tuple[Value, tuple[int, ...], Array]]
) -> dict[Value, Value]:
    by_shape: dict[tuple[int, ...], list[tuple[Value, Array]]] = {}
    for partner, shape, sketch in sketches:
        by_shape.setdefault(shape, []).append((partner, sketch))
    tables = {shape: np.stack([sketch for _, sketch in found]) for shape, found in by_shape.items()}
    fed = segments.fed(0, [value])
    shelf = shelf_of(segments.case.store, {v: fed[v] for v in cut_between(fed, [value]).inputs})
    near = min(_NEAR, segments.error(value) / CLEARLY)
    nearest = {}
    try:
        for _, results, _ in segments.side.sweep([value], [shelf], segments.case.store, keep=False):
            for found in (found for found in results if found in inner):
                if (sketched := _sketch(results[found])) and sketched[0] in tables:
                    distances = np.linalg.norm(tables[sketched[0]] - sketched[1], axis=1)
                    if distances.min() < near * np.linalg.norm(sketched[1]):
                        nearest[found] = by_shape[sketched[0]][int(distances.argmin())][0]
    except FAILURES:
        nearest = {}
    shelf.clear()
    return nearest


def _sketch(held: object) -> tuple[tuple[int, ...], Array] | None:
    """The shape, and the elements at places that depend only on the size. None for what says too little."""
    if not isinstance(held, np.ndarray) or held.size < 2 or not is_float(dtype_of(held)):
        return None
    places = np.arange(min(held.size, _SKETCH)) * (1_000_003 if held.size > _SKETCH else 1) % held.size
    sketch = held.reshape(-1)[places].astype(np.float64)
    sketch[~np.isfinite(sketch) | (sketch <= MASKED)] = 0
    return (held.shape, sketch) if np.ptp(sketch) else None


def _inherited(segments: Segments, value: Value) -> float:
    return segments.inherited[value].get(segments.pairs[value], 0)


def _unpair(segments: Segments, values: set[Value]) -> list[Value]:
    dropped = list(values.difference(segments.case.candidate.outputs))
    for value in dropped:
        del segments.pairs[value]
    return dropped


def _affected(segments: Segments, changed: Iterable[Value]) -> set[Value]:
    """The segments that start at, end at or pass through these tensors."""
    pending = list(changed)
    seen = set(pending)
    affected = seen & segments.pairs.keys()
    while pending:
        value = pending.pop()
        for result in (
            result for node in (*value.consumers, *value.capturing_nodes) for result in node.writes()
        ):
            if result in segments.pairs:
                affected.add(result)
            elif result not in seen:
                seen.add(result)
                pending.append(result)
    return affected
