"""Finding the sibling modules that are repeats of one block, and giving them one name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from opscope.analysis.modules.hierarchy import Module
from opscope.analysis.roles import Role
from opscope.graph.model import Node

_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})(\D*)", re.DOTALL)
"""The text before a name's last number, the number, and the text after it."""
_MAX_NAME_LENGTH = 255
"""A longer name is not searched for a number."""
_MIN_SHARED_OPERATORS = 0.7
"""The share of their operators that two repeats have in common.

It is below 1 because exporters compute a mask or a cache once, in the first layer, which makes that larger.
"""
_MAX_RUNS_PER_FAMILY = 4
"""A family that breaks into more runs than this is folded again, without regard to its weights' shapes."""
_MAX_RANGES_SHOWN = 4


class _Contents(NamedTuple):
    """What modules are compared by: the counts of their operators and of their weights' shapes."""

    operators: Counter[str]
    weight_shapes: Counter[tuple[int, ...]]


def fold_siblings(siblings: Sequence[Module], roles: dict[Node, Role]) -> list[list[Module]]:
    """Group sibling modules into runs of repeats, in order of first appearance.

    A module that does not repeat is a run of one.
    """
    families: dict[tuple[str, str], list[Module]] = {}  # modules whose names differ only in a number
    for module in siblings:
        prefix, _, suffix = _split_number(module.name)
        families.setdefault((prefix, suffix), []).append(module)
    runs = []
    for family in families.values():
        if len(family) == 1:
            runs.append(family)
        else:
            runs += _fold_family(family, roles)
    positions = {module: position for position, module in enumerate(siblings)}
    return sorted(runs, key=lambda run: positions[run[0]])


def run_name(names: Sequence[str]) -> str:
    """One name for a run of modules: `layer.0-5` for `layer.0` to `layer.5`."""
    if len(names) == 1:
        return names[0]
    prefix, _, suffix = _split_number(names[0])
    return prefix + number_ranges([_number_in(name) for name in names]) + suffix


def number_ranges(numbers: Sequence[int]) -> str:
    """Write sorted numbers briefly: `0-2,5`, or `0,2,…,30` if they have a constant stride."""
    strides = {following - number for number, following in pairwise(numbers)}
    if len(numbers) > 3 and len(strides) == 1 and strides != {1}:
        return f"{numbers[0]},{numbers[1]},…,{numbers[-1]}"
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        if ranges and number == ranges[-1][1] + 1:
            first, _ = ranges.pop()
            ranges.append((first, number))
        else:
            ranges.append((number, number))
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    if len(texts) > _MAX_RANGES_SHOWN:
        texts = [*texts[:2], "…", texts[-1]]
    return ",".join(texts)


def _split_number(name: str) -> tuple[str, int, str]:
    """Split a name around its last number.

    torch and Keras name repeats `act`, `act_1`, `act_2`, so a name with no number is read as `act_0`.
    """
    if len(name) <= _MAX_NAME_LENGTH and (match := _LAST_NUMBER.fullmatch(name)):
        return match[1], int(match[2]), match[3]
    return f"{name}_", 0, ""


def _number_in(name: str) -> int:
    _, number, _ = _split_number(name)
    return number


def _fold_family(family: list[Module], roles: dict[Node, Role]) -> list[list[Module]]:
    family = sorted(family, key=lambda module: _number_in(module.name))
    contents = [_count_contents(module, roles) for module in family]
    runs = _split_into_runs(family, contents, ignore_weight_shapes=False)
    if len(runs) <= _MAX_RUNS_PER_FAMILY:
        return runs
    # In a DenseNet each layer is wider than the last, and still they are one kind of block.
    return _split_into_runs(family, contents, ignore_weight_shapes=True)


def _split_into_runs(
    family: list[Module], contents: list[_Contents], ignore_weight_shapes: bool
) -> list[list[Module]]:
    """Start a new run at each module that differs from the one before it."""
    runs = [[family[0]]]
    for module, (previous, current) in zip(family[1:], pairwise(contents)):
        if _are_alike(previous, current) or (
            ignore_weight_shapes and previous.operators == current.operators
        ):
            runs[-1].append(module)
        else:
            runs.append([module])
    return runs


def _are_alike(first: _Contents, second: _Contents) -> bool:
    if first.weight_shapes != second.weight_shapes:
        return False
    shared = (first.operators & second.operators).total()
    return shared >= _MIN_SHARED_OPERATORS * max(first.operators.total(), second.operators.total())


def _count_contents(module: Module, roles: dict[Node, Role]) -> _Contents:
    operators = []
    weight_shapes = []
    compute = Role.COMPUTE  # looking up an enum member is slow
    for submodule in module.walk():
        for node in submodule.nodes:
            if roles[node] is compute:
                operators.append(node.op)
            for value in node.inputs:
                # Vectors are left out: exporters merge equal ones, such as untrained biases.
                if value is not None and value.weight is not None and len(value.weight.shape) > 1:
                    weight_shapes.append(value.weight.shape)
    return _Contents(Counter(operators), Counter(weight_shapes))
