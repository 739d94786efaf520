"""What an operator's schema calls its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import onnx

from opscope.formats.onnx.schema import plain_domain
from opscope.graph.model import Node


def roles_of(node: Node, opsets: Mapping[str, int]) -> tuple[Sequence[str], Sequence[str]]:
    """The role of each input and of each output. For a call, the names in its function."""
    if node.callee is not None:
        return [value.name for value in node.callee.inputs], [value.name for value in node.callee.outputs]
    domain = plain_domain(node.domain)
    version = next((number for name, number in opsets.items() if plain_domain(name) == domain), 1)
    return _from_schema(node.op, domain, version, len(node.inputs), len(node.outputs))


@cache
def _from_schema(
    op: str, domain: str, version: int, inputs: int, outputs: int
) -> tuple[list[str], list[str]]:
    if not (op + domain).isascii() or not 0 < version < 2**31 or not onnx.defs.has(op, version, domain):
        return [], []
    schema = onnx.defs.get_schema(op, version, domain)
    return _names(schema.inputs, inputs), _names(schema.outputs, outputs)


def _names(formals: Sequence[onnx.defs.OpSchema.FormalParameter], count: int) -> list[str]:
    names = [formal.name for formal in formals]
    if formals and formals[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic:
        last = names.pop()
        names += [f"{last}[{index}]" for index in range(count - len(names))]
    return names[:count]
