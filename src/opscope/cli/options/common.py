"""Single flags that several commands take, and helpers for declaring flags."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from typing import Any

from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.graph.model import Model
from opscope.graph.types import Shape

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
"""The keywords of `add_argument` for a flag that takes several values and may be repeated."""


def add_json(parser: ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_all(parser: ArgumentParser) -> None:
    """Add `--all`."""
    parser.add_argument("--all", action="store_true", help="list everything, not just a screenful")


def add_scope(group: _ArgumentGroup) -> None:
    """Add `--scope`."""
    group.add_argument(
        "--scope", metavar="GRAPH", help="the nested graph to look for names in, such as If_0/then_branch"
    )


def add_force(group: _ArgumentGroup) -> None:
    """Add `--force`."""
    group.add_argument("--force", action="store_true", help="replace files that exist")


def parse_input_shapes(arguments: Namespace, model: Model) -> dict[str, Shape]:
    """The shapes of `--input-shapes`, by input name or glob."""
    return parse_shapes(arguments.input_shapes, {value.name for value in model.graph.inputs})


def whole_number(text: str) -> int:
    """The `type` of a flag that takes an integer of 0 or more."""
    if not (text.isascii() and text.isdecimal()):
        raise ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)
