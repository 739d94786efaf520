"""Pairing a converted model's inputs and outputs with its original's, across names, order and layouts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, permutations, product

from opscope.graph.dtypes import is_float
from opscope.graph.model import Value
from opscope.graph.types import ValueType
from opscope.runtime.native.adapted import Axes, Port
from opscope.runtime.native.side import NativeSide
from opscope.tools.blame.subjects.names import pair_by_name

Ports = dict[str, Port]
"""By the names of the other model's inputs or outputs."""

_MAX_PERMUTED = 4
"""Of more that look alike, only the order in which they stand is tried."""
_MAX_CHOICES = 48
_MAX_PERMUTED_RANK = 5
_MEANINGLESS = re.compile(r"(identity|(stateful)?partitionedcall)([_:]\d+)*", re.IGNORECASE)
"""What TensorFlow calls outputs. The numbers follow no order that the original has."""


def by_name(own: Sequence[Value], others: Mapping[str, ValueType]) -> dict[str, Value]:
    """The converted model's tensor for each of the other's names that it has in some spelling."""
    spellings = {}
    for value in own:
        names = [value.name, *value.graph.dialect.other_names(value)]
        names.append(value.name.removeprefix("serving_default_"))
        spellings[value] = [name for name in names if not _MEANINGLESS.fullmatch(name)]
    return {name: found.item for name, found in pair_by_name(list(others), spellings).items()}


def choices(
    native: NativeSide,
    own: Sequence[Value],
    others: Mapping[str, ValueType],
    types: Mapping[Value, ValueType],
) -> list[Ports]:
    """The ways in which the tensors can be paired, the likeliest first. There is at least one.

    `types` has what is known of the converted model's tensors beyond what it declares.
    """

    def ports_for(name: str, value: Value) -> list[Port]:
        own_type = types.get(value, value.type)
        is_real = is_float(own_type.dtype) or own_type.dtype in ("uint8", "int8", "int16")
        if name not in named and is_float(others[name].dtype) and not is_real:
            return []
        ports = list(_layouts(value, own_type, others[name]))
        if not ports and name in named and own_type.shape:  # so that an error is about the batch alone
            ports = list(_layouts(value, replace(own_type, shape=(None, *own_type.shape[1:])), others[name]))
        return ports if native.runner.moves_channels else ports[:1]

    named = by_name(own, others)
    rest = sorted((value for value in own if value not in named.values()), key=_order)
    names = [name for name in others if name not in named]
    found: list[Ports] = []
    for assignment in _assignments(names, rest):
        options = {name: ports_for(name, value) or [Port(value)] for name, value in named.items()}
        options |= {name: ports_for(name, value) for name, value in assignment.items()}
        found += (dict(zip(options, ports)) for ports in islice(product(*options.values()), _MAX_CHOICES))
    if not found:
        in_order = _first_fits(names, rest, ports_for)
        found = [
            {name: (ports_for(name, value) or [Port(value)])[0] for name, value in (named | in_order).items()}
        ]
    return [{name: ports[name] for name in others if name in ports} for ports in found[:_MAX_CHOICES]]


def _order(value: Value) -> tuple[int, ...]:
    """Converters shuffle inputs and outputs, but number them in their signature: `args_0`, `output_1`."""
    names = value.graph.dialect.other_names(value)
    match = re.fullmatch(r"(?:args?|inputs?|outputs?)_?(\d+)", (names or [value.name])[0])
    return (int(match[1]),) if match else ()


def _assignments(names: Sequence[str], values: Sequence[Value]) -> Iterator[dict[str, Value]]:
    if len(values) > _MAX_PERMUTED or len(names) > 2 * _MAX_PERMUTED:
        return
    if len(values) >= len(names):
        yield from (dict(zip(names, chosen)) for chosen in permutations(values, len(names)))
    else:
        yield from (dict(zip(chosen, values)) for chosen in permutations(names, len(values)))


def _first_fits(
    names: Sequence[str], values: Sequence[Value], ports_for: Callable[[str, Value], list[Port]]
) -> dict[str, Value]:
    """For each name the first tensor that fits. The rest go by position, if as many are left on each side."""
    pairs, left = {}, list(values)
    for name in names:
        if value := next((value for value in left if ports_for(name, value)), None):
            pairs[name] = value
            left.remove(value)
    unpaired = [name for name in names if name not in pairs]
    return pairs | dict(zip(unpaired, left)) if len(unpaired) == len(left) else pairs


def _layouts(value: Value, own_type: ValueType, other_type: ValueType) -> Iterator[Port]:
    """The layouts in which a tensor fits another. Where moving the channels does, nothing else is tried."""
    own, other = own_type.shape, other_type.shape
    if own is None or other is None:
        yield Port(value)
    elif len(own) != len(other):
        sizes = tuple(size for size in other if isinstance(size, int))
        if len(sizes) == len(other) and [size for size in own if size != 1] == [
            size for size in sizes if size != 1
        ]:
            yield Port(value, shape=sizes)
    else:

        def fits(axes: Axes) -> bool:
            pairs = zip((own[axis] for axis in axes), other)
            return all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in pairs)

        rank = len(own)
        same = tuple(range(rank))
        usual = [same]
        if rank > 2:
            usual += [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)]
        fitting = list(filter(fits, dict.fromkeys(usual)))
        if not fitting and 2 < rank <= _MAX_PERMUTED_RANK:
            fitting = list(filter(fits, permutations(same)))
        yield from (Port(value, None if axes == same else axes) for axes in fitting)
