"""A repair's remedies as a JSON file."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.graph.dtypes import BITS, MAX_FINITE_16_BIT
from opscope.tools.repair.remedy import Joint, Kind, Remedy

VERSION_KEY, VERSION = "opscope_recipe", 1

_KEYS = {"kind", "nodes", "reference_nodes", "bounds", "inputs", "outputs"}
_REQUIRED_FIELDS = {
    "float_activation": ("nodes",),
    "range": ("nodes", "bounds"),
    "per_channel": ("nodes", "reference_nodes"),
    "more_bits": ("nodes", "reference_nodes"),
    "uint8_weights": (),
    "restore": ("outputs",),
    "float32": ("reference_nodes",),
}


class Recipe(NamedTuple):
    """All that is needed to repair a model of the same structure."""

    to: str | None
    """The type that the model is converted to. None if a candidate is repaired."""
    remedies: Sequence[Remedy]

    def to_bytes(self) -> bytes:
        """The file's content."""
        changes = []
        for remedy in self.remedies:
            fields = {
                "kind": remedy.kind,
                "nodes": remedy.nodes,
                "reference_nodes": remedy.reference_nodes,
                "bounds": [bound if math.isfinite(bound) else None for bound in remedy.bounds or ()],
                "inputs": [joint._asdict() for joint in remedy.inputs],
                "outputs": [joint._asdict() for joint in remedy.outputs],
            }
            changes.append({name: content for name, content in fields.items() if content})
        return f"{json.dumps({VERSION_KEY: VERSION, 'to': self.to, 'changes': changes}, indent=2)}\n".encode()


def read_recipe(path: str) -> Recipe:
    """Read and check a recipe file."""
    source = Source.of_file(path)
    try:
        content = json.loads(decode_text(source.read(0, source.size)))
        if not isinstance(content, dict) or VERSION_KEY not in content:
            raise ValueError(f"it has no '{VERSION_KEY}'. `save_recipe=` writes one")
        if content[VERSION_KEY] != VERSION:
            raise ValueError(f"it has version {content[VERSION_KEY]!r}, and this opscope reads {VERSION}")
        to = content.get("to")
        if to not in (None, *MAX_FINITE_16_BIT):
            raise ValueError(f"'to' is {to!r}")
        changes = _list_of(dict, content["changes"], "changes")
        return Recipe(to, [_read_remedy(change, number, to) for number, change in enumerate(changes, 1)])
    except MALFORMED_ERRORS as error:
        raise OpscopeError(f"cannot read the recipe {path}: {describe_malformed(error)}") from None


def _read_remedy(change: dict[str, Any], number: int, to: str | None) -> Remedy:
    try:
        kind = change["kind"]
        if kind not in get_args(Kind) or (kind == "float32") != (to is not None):
            raise ValueError(f"the kind {kind!r} is unknown, or does not go with the recipe's 'to'")
        for name in _REQUIRED_FIELDS[kind]:
            if not change.get(name):
                raise KeyError(name)
        if unknown := change.keys() - _KEYS:
            raise ValueError(f"the key {min(unknown)!r} is unknown")
        if "nodes" in _REQUIRED_FIELDS[kind] and len(_list_of(str, change["nodes"], "nodes")) > 1:
            raise ValueError(f"{kind!r} is about one node. Give each a change of its own")
        return Remedy(
            kind,
            tuple(_list_of(str, change.get("nodes", []), "nodes")),
            tuple(_list_of(str, change.get("reference_nodes", []), "reference_nodes")),
            _read_bounds(change.get("bounds"), may_be_open=kind != "range"),
            tuple(map(_read_joint, _list_of(dict, change.get("inputs", []), "inputs"))),
            tuple(map(_read_joint, _list_of(dict, change.get("outputs", []), "outputs"))),
        )
    except MALFORMED_ERRORS as error:
        raise ValueError(f"in change {number}, {describe_malformed(error)}") from None


def _read_bounds(bounds: Any, may_be_open: bool) -> tuple[float, float] | None:
    if bounds is None:
        return None
    if isinstance(bounds, list) and len(bounds) == 2:
        low = -math.inf if bounds[0] is None else bounds[0]
        high = math.inf if bounds[1] is None else bounds[1]
        are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
        if are_numbers and low <= high and (may_be_open or math.isfinite(high - low)):
            return low, high
    raise ValueError("'bounds' must be two numbers, the lower first")


def _read_joint(fields: dict[str, Any]) -> Joint:
    joint = Joint(*(fields[name] for name in Joint._fields))
    _list_of(str, [joint.candidate, joint.reference], "candidate' and 'reference")
    for dtype in (joint.candidate_dtype, joint.reference_dtype):
        if dtype not in (None, "string", *BITS):
            raise ValueError(f"{dtype!r} is not an element type")
    return joint


def _list_of(kind: type, content: Any, name: str) -> list[Any]:
    if not isinstance(content, list) or not all(isinstance(item, kind) for item in content):
        raise ValueError(f"'{name}' must hold {'names' if kind is str else 'objects'}")
    return content
