"""The tables that only some formats have, such as an engine's profiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opscope.graph.types import format_shape
from opscope.render import numbers
from opscope.render.terminal import Cell, Style, shorten


def title_of(key: str) -> str:
    return key[:1].upper() + key[1:].replace("_", " ")


def table_lines(title: str, rows: list[dict[str, Any]], style: Style, most: int | None) -> Iterator[str]:
    def cell(held: Any) -> str:
        if isinstance(held, list | tuple):
            return format_shape(tuple(held))
        return shorten(held, 60, keep_end=True) if isinstance(held, str) else numbers.number(held, 3)

    if not rows:
        return
    yield ""
    yield style.heading(title_of(title))
    lines: list[list[Cell]] = [[(key.replace("_", " "), "dim") for key in rows[0]]]
    lines += [[cell(held) for held in row.values()] for row in rows[:most]]
    yield from style.table(
        lines, "".join(">" if isinstance(held, int | float) else "<" for held in rows[0].values())
    )
    if most is not None and len(rows) > most:
        yield style.hint(f"  … {len(rows) - most:,} more; `show='layers'` lists all")
