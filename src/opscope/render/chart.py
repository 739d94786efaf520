"""A result's scatter plot, as plain numbers that the viewer draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Point(NamedTuple):
    """A point of a `Chart`."""

    x: float
    y: float
    label: str = ""
    """A point that has one is drawn larger."""


class Chart(NamedTuple):
    """A measure of 0 or more against a number of bytes."""

    title: str
    points: Sequence[Point]
    limit: float | None = None
    """A value of the measure at which a line is drawn."""
    limit_label: str = ""
