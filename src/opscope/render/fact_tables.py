"""The tables that only some formats have, such as an engine's profiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opscope.graph.types import format_shape
from opscope.render import numbers
from opscope.render.terminal import Cell, Style, shorten

_MAX_CELL_WIDTH = 60


def title_of(key: str) -> str:
    """A key such as `device_memory` as a title: `Device memory`."""
    return key[:1].upper() + key[1:].replace("_", " ")


def table_lines(title: str, rows: list[dict[str, Any]], style: Style, limit: int | None) -> Iterator[str]:
    """One of `Model.tables` under its heading, or nothing if it is empty. `limit` limits the rows."""
    if not rows:
        return
    yield ""
    yield style.heading(title_of(title))
    cells: list[list[Cell]] = [[(key.replace("_", " "), "dim") for key in rows[0]]]
    for row in rows[:limit]:
        cells.append([_cell_text(entry) for entry in row.values()])
    align = "".join(">" if isinstance(entry, int | float) else "<" for entry in rows[0].values())
    yield from style.table(cells, align)
    if limit is not None and len(rows) > limit:
        yield style.hint(f"  … {len(rows) - limit:,} more; `show='layers'` lists all")


def _cell_text(entry: Any) -> str:
    if isinstance(entry, list | tuple):
        return format_shape(tuple(entry))
    if isinstance(entry, str):
        return shorten(entry, _MAX_CELL_WIDTH, keep_end=True)
    return numbers.number(entry, digits=3)
