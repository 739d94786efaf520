"""The `style` callback of `view`: what it is passed, and checking what it returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.graph.model import Node

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}|[a-zA-Z]{3,24}")
"""`#rrggbb`, or a name such as `gold`. A colour goes into DOT unescaped, so nothing else may pass."""


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """The node that a `style` callback is asked about."""

    name: str
    op: str
    attributes: Mapping[str, object]


def call_style(style: Callable[[NodeInfo], object], node: Node) -> dict[str, str]:
    """The `label` and `color` that the user's callback gives a node. Either may be absent."""
    overrides = style(NodeInfo(node.label, node.op, node.attributes))
    if overrides is None:
        return {}
    if not isinstance(overrides, Mapping) or not set(overrides) <= {"label", "color"}:
        raise OpscopeError(f"a style must be None or a mapping with 'label' or 'color', not {overrides!r}")
    if "color" in overrides and not _COLOUR.fullmatch(str(overrides["color"])):
        raise OpscopeError(f"{overrides['color']!r} is not a colour. Write a name or #rrggbb")
    return {key: str(value) for key, value in overrides.items()}
