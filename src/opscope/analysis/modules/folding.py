"""Telling which sibling modules are repeats of one block, and naming them together."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from opscope.analysis.modules.hierarchy import Module
from opscope.analysis.roles import Role
from opscope.graph.model import Node

_NUMBERED = re.compile(r"(.*?)(\d{1,9})(\D*)", re.DOTALL)
_SHARED_OPERATORS = 0.7
"""Exporters compute a mask or a cache once, in the first layer, which is then a little larger."""
_MOST_ROWS_OF_A_FAMILY = 4


@dataclass(frozen=True, slots=True)
class _Makeup:
    operators: Counter[str]
    matrices: Counter[tuple[int, ...]]


def fold_siblings(siblings: Sequence[Module], roles: dict[Node, Role]) -> list[list[Module]]:
    """The siblings in runs, in order of first appearance. A run of one is a module with no twin."""
    families: dict[tuple[str, str], list[Module]] = {}
    for module in siblings:
        before, _, after = split_number(module.name)
        families.setdefault((before, after), []).append(module)
    runs = []
    for family in families.values():
        if len(family) == 1:
            runs.append(family)
            continue
        family.sort(key=lambda module: split_number(module.name)[1])
        makeups = [_makeup(module, roles) for module in family]
        found = _runs(family, makeups, any_size=False)
        # In a DenseNet each layer is wider than the last, and still they are one kind of block.
        runs += found if len(found) <= _MOST_ROWS_OF_A_FAMILY else _runs(family, makeups, any_size=True)
    places = {module: place for place, module in enumerate(siblings)}
    return sorted(runs, key=lambda run: places[run[0]])


def split_number(name: str) -> tuple[str, int, str]:
    """Around the last number. torch and Keras name repeats `act`, `act_1`, `act_2`, so `act` is 0."""
    match = _NUMBERED.fullmatch(name) if len(name) < 256 else None
    return (match[1], int(match[2]), match[3]) if match else (f"{name}_", 0, "")


def run_name(names: Sequence[str]) -> str:
    """`layer.0-5` for `layer.0` to `layer.5`."""
    if len(names) == 1:
        return names[0]
    before, _, after = split_number(names[0])
    return before + number_ranges([split_number(name)[1] for name in names]) + after


def number_ranges(numbers: Sequence[int]) -> str:
    """`0-2,5`, or `0,2,…,30` for an even stride."""
    strides = {after - before for before, after in pairwise(numbers)}
    if len(numbers) > 3 and len(strides) == 1 and strides != {1}:
        return f"{numbers[0]},{numbers[1]},…,{numbers[-1]}"
    spans: list[list[int]] = []
    for number in numbers:
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    listed = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    return ",".join(listed if len(listed) <= 4 else [*listed[:2], "…", listed[-1]])


def _runs(family: list[Module], makeups: list[_Makeup], any_size: bool) -> list[list[Module]]:
    runs = [[family[0]]]
    for module, before, makeup in zip(family[1:], makeups, makeups[1:]):
        if _alike(before, makeup) or (any_size and before.operators == makeup.operators):
            runs[-1].append(module)
        else:
            runs.append([module])
    return runs


def _alike(first: _Makeup, second: _Makeup) -> bool:
    if first.matrices != second.matrices:
        return False
    shared = (first.operators & second.operators).total()
    return shared >= _SHARED_OPERATORS * max(first.operators.total(), second.operators.total())


def _makeup(module: Module, roles: dict[Node, Role]) -> _Makeup:
    operators = []
    matrices = []
    compute = Role.COMPUTE
    for part in module.walk():
        for node in part.nodes:
            if roles[node] is compute:
                operators.append(node.op)
            for value in node.inputs:
                # Vectors are left out: exporters merge equal ones, such as untrained biases.
                if value is not None and value.weight is not None and len(value.weight.shape) > 1:
                    matrices.append(value.weight.shape)
    return _Makeup(Counter(operators), Counter(matrices))
