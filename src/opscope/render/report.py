"""A result's report as plain data, which the viewer shows without knowing the command.

The wording is the terminal's, so a page says all that the terminal says.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opscope.render.terminal import Cell, Span, Style, split_styles


class Line(NamedTuple):
    """A line of text, which the reader's screen wraps. One without spans parts two paragraphs."""

    spans: list[Span]


class Table(NamedTuple):
    """Rows of cells, and `<` or `>` for each column."""

    rows: list[list[Span]]
    align: str


Block = Line | Table


class Report(NamedTuple):
    """What a result says."""

    headline: Span
    subject: str
    """The models, if it is about more than the one that is drawn."""
    brief: list[str]
    """The main findings and warnings in a line each, for a picture that has no room for more."""
    blocks: list[Block]
    """A screenful."""
    full_blocks: list[Block]
    """With every row."""
    warnings: list[str]


class _TableLine(str):
    """Stands for a whole table among a report's lines."""

    table: Table


@dataclass(frozen=True, slots=True)
class _PageStyle(Style):
    colour: bool = True
    width: int = 100_000

    @property
    def all_rows(self) -> str:
        return "“Show all”"

    def table(self, rows: Iterable[Sequence[Cell]], align: str, indent: str = "  ") -> Iterator[str]:
        cells = [[Span(cell) if isinstance(cell, str) else Span(*cell) for cell in row] for row in rows]
        cells = [row + [Span("")] * (len(align) - len(row)) for row in cells]
        columns = [at for at in range(len(align)) if any(row[at].text for row in cells)]
        if columns:
            line = _TableLine()
            line.table = Table(
                [[Span(self(row[at].text), row[at].style) for at in columns] for row in cells],
                "".join(align[at] for at in columns),
            )
            yield line


def record_blocks(lines: Callable[[Style], Iterable[str]], for_command: bool, in_full: bool) -> list[Block]:
    """Have a report write its lines, and keep their parts."""
    return [
        line.table if isinstance(line, _TableLine) else Line(split_styles(line))
        for line in lines(_PageStyle(for_command=for_command, in_full=in_full))
    ]
