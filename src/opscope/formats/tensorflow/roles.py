"""What an operator's definition calls its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opscope.formats.tensorflow.schema import operator_operands, operator_results
from opscope.graph.model import Node


def roles_of(node: Node) -> tuple[Sequence[str], Sequence[str]]:
    """The role of each input and of each output of a built-in operator."""
    operands = operator_operands().get(node.op, [])
    results = [(name, count_attribute) for name, count_attribute, *_ in operator_results().get(node.op, [])]
    return _names(node, operands, len(node.inputs)), _names(node, results, len(node.outputs))


def _names(node: Node, arguments: Iterable[tuple[str, str]], limit: int) -> list[str]:
    """One name for each tensor. An argument that is a list has an attribute that tells its length."""
    names = []
    for name, count_attribute in arguments:
        if not count_attribute:
            names.append(name)
            continue
        count = node.attributes.get(count_attribute)
        if isinstance(count, list):  # of the tensors' types
            count = len(count)
        if not isinstance(count, int):  # the positions of the later arguments are unknown
            break
        names += [f"{name}[{index}]" for index in range(min(count, limit))]
    return names[:limit]
